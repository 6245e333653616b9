"""Pooling of whole images on a CPU: a loop folds the pixels into a few vectors of state."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.threads import launch_threads, stretches
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.plan import Launch, Tensor
from primlib.expr import Expr, equal, not_equal, variable, where
from primlib.primitives.pool import PoolForward

WIDTH = 16  # floats, a cache line
ACCURATE = 256  # pixels up to which a plain sum is accurate enough
STREAMS = 8
VECTORS = 256  # of channels, that the compute units together keep their state for


@dataclass(frozen=True)
class GlobalPoolFold:
    """The state is `value` and `extra`: a sum and its rounding error, or a maximum and the number of its pixel.

    An item is an image's `vectors` vectors of channels, if src runs along the channels. Otherwise it is one plane:
    a vector runs along that, and its lanes are merged at the end.
    """

    op: PoolForward
    src: Tensor
    epilogues: tuple[Epilogue, ...]
    along_channels: bool
    width: int
    vectors: int

    @property
    def is_max(self) -> bool:
        return self.op.algorithm == "max"

    @property
    def identity(self) -> float:
        return -math.inf if self.is_max else 0.0

    @property
    def steps(self) -> int:
        """Items in an image."""
        return ceil_div(self.op.src.dims[1], self.vectors * self.width if self.along_channels else 1)

    @property
    def burst(self) -> int:
        """The pixels that a vector of channels takes in at once. Several streams draw more from memory than one."""
        return ceil_div(self.op.taps, ceil_div(self.op.taps, STREAMS))

    def merged(self, is_later: bool) -> list[Expr]:
        """The state after it has met `other` and `other_extra`. With `is_later`, that is one later pixel."""
        value, extra, other, other_extra = map(variable, ("value", "extra", "other", "other_extra"))
        if not self.is_max:
            total = value + other
            if self.op.taps <= ACCURATE:
                return [total, extra]
            return [total, extra + (other - (total - value) if is_later else other_extra)]
        holds = (other <= value) | not_equal(value, value)
        if not is_later:
            is_tie = equal(other, value) | (not_equal(value, value) & not_equal(other, other))
            holds = (holds & ~is_tie) | (is_tie & (extra < other_extra))
        return [where(holds, value, other), where(holds, extra, other_extra)]

    @property
    def results(self) -> list[Expr]:
        value, extra = variable("value"), variable("extra")
        total = value if self.op.taps <= ACCURATE else where(abs(value) < math.inf, value + extra, value)
        return [value, extra] if self.is_max else [total / self.op.taps]

    def positions(self, length: int) -> Iterator[tuple[str, Index, list[Bound]]]:
        """The test, positions and bounds of `vector` along a run: for whole vectors, then for what is left."""
        for test, start, size in stretches("vector", length, self.width):
            yield test, start + lanes(self.width), [Bound(lanes(self.width), size)] * (size < self.width)

    def source(self, channel: Index, pixel: Index) -> Index:
        return self.src.at([var("row"), channel, *unravel(pixel, self.op.src.dims[2:])])

    def target(self, channel: Index) -> list[Index]:
        return [var("row"), channel, *[Index()] * len(self.op.axes)]


def fold(op: PoolForward, src: Tensor, epilogues: tuple[Epilogue, ...], device: Device) -> tuple[Launch, ...]:
    along_channels = inner_dim(src.desc) == 1
    room = src.desc.digits[-1].size if along_channels else op.taps
    width = min(WIDTH if along_channels or room > 4 * WIDTH else device.lanes, max(2, 1 << room.bit_length() - 1))
    vectors, most = ceil_div(room, width), max(4, VECTORS // max(2, device.compute_units))
    plan = GlobalPoolFold(op, src, epilogues, along_channels, width, ceil_div(vectors, ceil_div(vectors, most)))
    tensors = (src, *(tensor for epilogue in epilogues for tensor in epilogue.tensors))
    return launch_threads("ops/pool/global_cpu.cl.mako", plan, tensors, op.src.dims[0] * plan.steps, device)
