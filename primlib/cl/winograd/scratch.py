"""Where a plan keeps its transformed tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning import require


def in_scratch(start: int, shapes: Mapping[str, Sequence[int]]) -> dict[str, Tensor]:
    """Tensors of f32, one after another from byte `start` on."""
    tensors = {}
    for name, dims in shapes.items():
        tensors[name] = Tensor(name, MemoryDesc(dims), writes=True, scratch=start)
        start = scratch_end(tensors[name])
    return tensors


def scratch_end(tensor: Tensor) -> int:
    """Where the next tensor may start."""
    return 0 if tensor.scratch is None else ceil_div(tensor.scratch + tensor.desc.nbytes, 64) * 64


def plan_that_fits(descs: Descs, launches: Sequence[Launch], label: str, device: Device) -> Plan:
    """The plan, unless transformed weights or tiles outgrow a buffer."""
    plan, limit = Plan(descs, tuple(launches), label, "winograd"), device.max_allocation
    largest = max(plan.scratch, *(desc.nbytes for desc in descs.values() if desc.packing), 0)
    require(largest <= limit, f"its transformed tensors take {largest} bytes; needs at most {limit}")
    return plan
