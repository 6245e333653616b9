"""Writes the zeros in a blocked layout's padding. Most kernels leave it alone, so each padded dim gets a launch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from primlib.cl.cores.threads.loops import LoopNest
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, argument, lanes, power_of_two_within, unravel, var
from primlib.cl.plan import Launch, Tensor, scalars_in
from primlib.dtypes import FOUR_BITS
from primlib.layout import MemoryDesc
from primlib.tags import format_tag

MAX_RUN = 64


class PaddingRun(NamedTuple):
    """The neighbouring elements that a work-item of padding.cl.mako sets to 0."""

    tensor: Tensor
    offset: Index
    length: int

    @property
    def vectors(self) -> list[tuple[Index, int]]:
        """The offset and the width of each of the fewest vectors that cover the run."""
        vectors = []
        done = 0
        while done < self.length:
            width = min(16, power_of_two_within(self.length - done))
            vectors.append((self.offset + done + lanes(width), width))
            done += width
        return vectors


def zero_padding(output: Tensor, device: Device) -> Iterator[Launch]:
    """A launch for each dim of the output that has padding."""
    desc = output.desc
    if desc.padded_dims == desc.dims or desc.dtype in FOUR_BITS:  # the kernel for 4 bits fills whole bytes
        return
    # In this view the padding counts as elements, so it has offsets even along a dim of size 1.
    padded = replace(output, desc=MemoryDesc(desc.padded_dims, desc.dtype).like(desc).with_varying(list(desc.varying)))
    for dim in range(desc.ndim):
        if desc.dims[dim] < desc.padded_dims[dim]:
            yield _zero_slab(padded, dim, desc.dims[dim], device)


def _zero_slab(padded: Tensor, dim: int, start: int, device: Device) -> Launch:
    """The launch for all the elements whose coordinate along `dim` is `start` or more."""
    desc = padded.desc
    dims = [*desc.dims]
    dims[dim] -= start
    run = dims[dim] if _is_one_run(desc, dim) else 1
    dims[dim] //= run
    slab = Tensor("slab", MemoryDesc(dims, layout=format_tag(desc.order, ())).with_varying(list(desc.varying)))
    loops = LoopNest.over(slab)
    coordinates = list(loops.coordinates(unravel(var("item"), loops.sizes)))
    coordinates[dim] += argument("start", start) if dim in desc.varying else start
    offset = padded.at(coordinates)
    zeros = PaddingRun(padded, offset, run)
    walk = Walk(1, loops.count, tuple(coordinates), (), ())
    return walk.launch("cores/padding.cl.mako", zeros, (padded,), device, scalars_in(offset))


def _is_one_run(desc: MemoryDesc, dim: int) -> bool:
    """Whether a dim's padding is the end of the innermost block, and the same at every size."""
    block = desc.block_size(dim)
    return desc.blocks[-1] == (dim, block) and block <= MAX_RUN and dim not in desc.varying
