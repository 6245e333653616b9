"""The zeros in a blocked layout's padding. Kernels leave it alone, and one more launch per padded dim fills it."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import INT4
from primlib.layout import MemoryDesc
from primlib.tags import format_tag


def all_launches(plan: Plan, device: Device) -> list[Launch]:
    """The plan's launches that have work to do, then those that zero its outputs' padding."""
    written = {tensor.name for launch in plan.launches for tensor in launch.tensors if tensor.writes}
    outputs = [Tensor(name, desc, writes=True) for name, desc in plan.descs.items() if name in written]
    launches = [*plan.launches, *(launch for output in outputs for launch in _zero_padding(output, device))]
    return [launch for launch in launches if not launch.is_empty]


def _zero_padding(output: Tensor, device: Device) -> Iterator[Launch]:
    desc = output.desc
    if desc.padded_dims == desc.dims or desc.dtype in INT4:  # the kernel for 4 bits fills whole bytes
        return
    whole = Tensor(output.name, MemoryDesc(desc.padded_dims, desc.dtype).like(desc), writes=True)
    for dim, (size, padded) in enumerate(zip(desc.dims, desc.padded_dims)):
        slab = (*desc.padded_dims[:dim], padded - size, *desc.padded_dims[dim + 1 :])
        walk = Walk.over(MemoryDesc(slab, layout=format_tag(desc._order, ())))
        offset = whole.at([coordinate + size * (axis == dim) for axis, coordinate in enumerate(walk.coordinates)])
        yield walk.launch("cores/padding.cl.mako", (whole, offset), (whole,), device)
