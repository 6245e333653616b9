"""Whether a plan's transformed tensors fit the device."""

from __future__ import annotations

from collections.abc import Sequence

from primlib.cl.device import Device
from primlib.cl.plan import Launch, Plan
from primlib.op import Descs
from primlib.planning.require import require


def plan_that_fits(descs: Descs, launches: Sequence[Launch], label: str, device: Device) -> Plan:
    """The plan of these launches. It is declined if the transformed weights or tiles outgrow a buffer."""
    plan = Plan(descs, tuple(launches), label, "winograd")
    packed_sizes = [desc.nbytes for desc in descs.values() if desc.packing]
    largest = max([plan.scratch, *packed_sizes])
    limit = device.max_allocation
    require(largest <= limit, f"its transformed tensors take {largest} bytes; needs at most {limit}")
    return plan
