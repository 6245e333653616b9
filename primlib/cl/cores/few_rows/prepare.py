"""A kernel that only prepares src. It writes f32 rows, which a GEMM core then multiplies as they are."""

from __future__ import annotations

import math
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.runtime_dims import following
from primlib.cl.cores.contraction import K, M, Operand
from primlib.cl.cores.few_rows.activations import Activations
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, round_up, unravel
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.layout import MemoryDesc

TEAM = 128  # the work-items that share a row on a GPU
SHARES_PER_CORE = 4
MAX_HELD_GROUP = 2**16  # terms on a thread's stack


@dataclass(frozen=True)
class PreparedRows:
    activations: Activations
    output: Operand


def plan_preparation(src: MemoryDesc, attr: Attr, device: Device) -> Plan[Launch]:
    """The plan that writes the prepared src into a row-major f32 dst. The sizes of all but the last dim may vary."""
    k = src.dims[-1]
    src = src.with_varying({dim: size for dim, size in src.varying.items() if dim < src.ndim - 1})
    dst = Tensor("dst", MemoryDesc(src.dims).with_varying(src.varying), writes=True)
    inputs = [Tensor("src", src)]
    for name, desc in attr.prologue_operands.items():
        inputs.append(following(Tensor(name, desc.with_layout(None) if desc.is_any else desc), src))
    sizes = [dst.size(dim) for dim in range(src.ndim - 1)]
    coordinates = [*unravel(M, sizes), K]
    a, *operands, output = (Operand(tensor, tensor.at(coordinates)) for tensor in (*inputs, dst))
    descs = {tensor.name: tensor.desc.fixed() for tensor in (*inputs, dst)}
    if not src.size:
        return Plan(descs, ())

    width = 4 if device.family == "gpu" else device.lanes
    group = attr.dynamic_scales or 0
    group = round_up(k, width) if group >= k else group
    rows = math.prod(src.dims[:-1])
    if device.family == "gpu" or group > MAX_HELD_GROUP:
        team, groups = min(TEAM, device.max_group), rows
    else:
        team, groups = 1, min(rows, SHARES_PER_CORE * device.compute_units)
    activations = Activations(a, tuple(operands), attr.prologue, k, math.gcd(width, group), group, team)
    launch = Launch(
        "cores/few_rows/prepare.cl.mako",
        PreparedRows(activations, output),
        (*inputs, dst),
        (groups,),
        (team,),
        {"m_size": rows, "share": ceil_div(rows, groups)},
        indices=(*activations.indices, output.offset),
    )
    return Plan(descs, (launch,))
