"""Copies that rearrange the innermost dim on a CPU: a channel shuffle, or a concat whose parts start inside a block.

Every pixel moves its channels in the same way, so the source spells that way out. It loads whole vectors, and makes
each vector of the output from their lanes, which the compiler turns into a few shuffle instructions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.cl.codegen.swizzle import Lane, swizzle
from primlib.cl.cores.threads.threads import launch_threads
from primlib.cl.device import Device
from primlib.cl.index import Index, lanes, power_of_two_within, unravel, var
from primlib.cl.plan import Launch, Tensor
from primlib.dtypes import FOUR_BITS
from primlib.op import Op
from primlib.planning.require import require, require_elements

MIN_WIDTH = 4
MAX_CHANNELS = 1024  # each is a lane in the source, so more would take too long to compile
MAX_SOURCES = 16
PREFETCH_DISTANCE = 128  # elements


class Origin(NamedTuple):
    """Where one channel of the output comes from."""

    source: Tensor
    channel: int


class VectorMove(NamedTuple):
    """One vector of the output."""

    loads: dict[str, tuple[Tensor, Index]]  # the vectors that no earlier move has loaded, by their variables
    picks: list[Lane]
    offset: Index

    def value(self, kind: str) -> str:
        return swizzle(kind, self.picks)


@dataclass(frozen=True)
class ChannelMoves:
    """What channel_moves.cl.mako prints. The pixels form rows of `steps`, along the last dim that is not `axis`."""

    target: Tensor
    origins: tuple[Origin, ...]
    axis: int
    width: int

    @property
    def pixel_dims(self) -> list[int]:
        return [size for dim, size in enumerate(self.target.desc.dims) if dim != self.axis]

    @property
    def steps(self) -> int:
        return self.pixel_dims[-1]

    @property
    def prefetches(self) -> Iterator[tuple[Tensor, Index]]:
        """A later pixel of each block. Blocks lie far apart, in more streams than the hardware follows well."""
        if not self.target.desc.blocks:
            return
        for tensor in dict.fromkeys([*(origin.source for origin in self.origins), self.target]):
            for channel in range(0, tensor.desc.dims[self.axis], tensor.desc.block_size(self.axis)):
                yield tensor, self._offset(tensor, channel).at(0) + PREFETCH_DISTANCE

    def moves(self, zero: str) -> Iterator[VectorMove]:
        """The moves of one pixel. The lanes in the target's padding are the C expression `zero`."""
        loaded: set[str] = set()
        for channel in range(0, self.target.desc.padded_dims[self.axis], self.width):
            first = self._vector_start(self.target, channel)
            loads = {}
            picks: list[Lane] = []
            for source, wanted in self.origins[first : first + self.width]:
                start = self._vector_start(source, wanted)
                name = f"{source.name}_from_{start}"
                if name not in loaded:
                    loaded.add(name)
                    loads[name] = source, self._offset(source, start)
                picks.append((name, wanted - start))
            picks += [(zero, None)] * (self.width - len(picks))
            yield VectorMove(loads, picks, self._offset(self.target, first))

    def _vector_start(self, tensor: Tensor, channel: int) -> int:
        """The first channel of the vector that holds this one. The last vector may overlap the one before it."""
        return min(channel // self.width * self.width, tensor.desc.padded_dims[self.axis] - self.width)

    def _offset(self, tensor: Tensor, channel: int) -> Index:
        row_dims = self.pixel_dims[:-1]
        coordinates = [*(unravel(var("row"), row_dims) if row_dims else ()), var("step")]
        coordinates.insert(self.axis, Index(channel))
        return tensor.at(coordinates) + lanes(self.width)


def require_movable(op: Op, sources: Sequence[Tensor], target: Tensor, axis: int, device: Device) -> None:
    """Decline unless the sources and the target have one type, and hold `axis` innermost in the same way."""
    device.require_family("cpu")
    require_elements(op)
    require(not op.has_varying_dims, "a dim varies; needs fixed sizes")
    require(len(sources) <= MAX_SOURCES, f"there are {len(sources)} sources; needs at most {MAX_SOURCES}")
    dtype, blocks, channels = target.desc.dtype, target.desc.blocks, target.desc.dims[axis]
    require(target.desc.ndim > 1, f"{target.name} has one dim; needs several")
    require(1 < channels <= MAX_CHANNELS, f"the axis has size {channels}; needs 2 to {MAX_CHANNELS}")
    require(dtype not in FOUR_BITS, f"{target.name} is {dtype}; needs elements of whole bytes")
    for tensor in (target, *sources):
        desc = tensor.desc
        require(desc.dtype == dtype, f"{tensor.name} is {desc.dtype}; needs {dtype}, as {target.name} is")
        is_innermost = [dim for dim, _ in blocks] == [axis] if blocks else desc.block_strides[axis] == 1
        is_alike = is_innermost and desc.blocks == blocks
        require(is_alike, f"{tensor.name} is {desc}; needs dim {axis} innermost, with the same blocks in every tensor")
        width = _widest(tensor, axis, device)
        require(width >= MIN_WIDTH, f"{tensor.name} fills vectors of {width} along dim {axis}; needs {MIN_WIDTH}")


def move_launches(origins: Sequence[Origin], target: Tensor, axis: int, device: Device) -> tuple[Launch, ...]:
    """The launches that fill each channel of the target from its origin."""
    target = replace(target, fills_padding=True)
    tensors = (*{origin.source.name: origin.source for origin in origins}.values(), target)
    width = min(_widest(tensor, axis, device) for tensor in tensors)
    kernel = ChannelMoves(target, tuple(origins), axis, width)
    return launch_threads("cores/channel_moves.cl.mako", kernel, tensors, math.prod(kernel.pixel_dims), device)


def _widest(tensor: Tensor, axis: int, device: Device) -> int:
    """The widest vector that divides the tensor's block or, if it has none, that fits in its channels."""
    if tensor.desc.blocks:
        return math.gcd(device.lanes, tensor.desc.block_size(axis))
    return min(device.lanes, power_of_two_within(tensor.desc.dims[axis]))
