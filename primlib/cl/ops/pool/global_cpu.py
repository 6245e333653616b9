"""Global pooling on a CPU: a loop over the pixels of each image updates a few vector accumulators.

This is a reduction, but it does not use the rows core. Images are mostly tiny, such as 7 x 7, and with that size in the
source the loop unrolls completely, where the rows core would spend more on loop control than on adding. Max pooling
also needs a winner with each maximum, and a layout's channel blocks may be padded.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.printer import literal
from primlib.cl.cores.threads.threads import launch_threads, stretches
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, power_of_two_within, unravel, var
from primlib.cl.plan import Launch, Tensor
from primlib.expr import Expr, equal, not_equal, variable, where
from primlib.primitives.pool import PoolForward

FULL_WIDTH = 16  # the floats in a cache line
PLAIN_SUM_PIXELS = 256  # a sum of more pixels than this is compensated
PIXELS_AT_ONCE = 8  # several streams draw more from memory than one does
ACCUMULATED_VECTORS = 256  # the vectors of channels for which all the cores together keep accumulators
PREFETCH_DISTANCE = 1024  # elements


@dataclass(frozen=True)
class PixelFold:
    """How pixels are reduced. Each mapping has an entry for each accumulator, and formulas use those by name."""

    initial: Mapping[str, float]
    after_pixel: Mapping[str, Expr]  # after a later pixel, which has the number `pixel` and the value `value`
    after_merge: Mapping[str, Expr]  # after a merge with another lane's accumulators, which are `other_<name>`
    results: Sequence[Expr]  # one for each epilogue

    @staticmethod
    def plain_average(pixels: int) -> PixelFold:
        total = variable("total")
        after_pixel = {"total": total + variable("value")}
        return PixelFold({"total": 0}, after_pixel, {"total": total + variable("other_total")}, [total / pixels])

    @staticmethod
    def compensated_average(pixels: int) -> PixelFold:
        """The average from a sum whose rounding errors are added up beside it."""
        total, error, value = map(variable, ("total", "error", "value"))
        rounded = total + value
        after_pixel = {"total": rounded, "error": error + (value - (rounded - total))}
        after_merge = {"total": total + variable("other_total"), "error": error + variable("other_error")}
        corrected = where(abs(total) < math.inf, total + error, total)
        return PixelFold({"total": 0, "error": 0}, after_pixel, after_merge, [corrected / pixels])

    @staticmethod
    def maximum() -> PixelFold:
        """The maximum and the winner, which is the first pixel that has it. The first NaN beats any number."""
        best, winner, value, pixel = map(variable, ("best", "winner", "value", "pixel"))
        best_is_nan = not_equal(best, best)
        keeps = (value <= best) | best_is_nan
        after_pixel = {"best": where(keeps, best, value), "winner": where(keeps, winner, pixel)}

        other_best, other_winner = map(variable, ("other_best", "other_winner"))
        is_tie = equal(other_best, best) | (best_is_nan & not_equal(other_best, other_best))
        is_ahead = ((other_best <= best) | best_is_nan) & ~is_tie
        keeps = is_ahead | (is_tie & (winner < other_winner))
        after_merge = {"best": where(keeps, best, other_best), "winner": where(keeps, winner, other_winner)}
        return PixelFold({"best": -math.inf, "winner": 0}, after_pixel, after_merge, [best, winner])

    @property
    def padding(self) -> float:
        """The value of a pixel that changes nothing, which is what the first accumulator starts from."""
        return next(iter(self.initial.values()))

    @property
    def has_winner(self) -> bool:
        return "winner" in self.initial

    def initial_in_c(self, first_pixel: str) -> dict[str, str]:
        """The C that each accumulator starts from. A winner starts as the first pixel that its lane will see."""
        values = {name: literal(value) for name, value in self.initial.items()}
        if self.has_winner:
            values["winner"] = first_pixel
        return values

    def in_c(self, suffix: str | int) -> dict[str, str]:
        """The C of each accumulator, which is its name and `suffix`."""
        return {name: f"{name}{suffix}" for name in self.initial}

    def others_in_c(self, suffix: str) -> dict[str, str]:
        """The same for the accumulators that `after_merge` calls `other_<name>`."""
        return {f"other_{name}": text for name, text in self.in_c(suffix).items()}


class VectorCase(NamedTuple):
    """The code for the whole vectors along an axis, or for the short one at its end."""

    test: str  # the C test that `vector` is one of them
    position: Index  # of each lane along the axis
    used_lanes: int
    bounds: list[Bound]  # these exclude the other lanes


@dataclass(frozen=True)
class CpuGlobalPool:
    """The plan of the two templates. An image is a `row` of `steps` items.

    In global_cpu_channels.cl.mako, vectors lie along the channels, and an item is `vectors` of them. In
    global_cpu_pixels.cl.mako, an item is one channel. Vectors lie along its pixels, and their lanes merge at the end.
    """

    fold: PixelFold
    src: Tensor
    epilogues: tuple[Epilogue, ...]
    width: int
    vectors: int
    steps: int

    prefetch_distance = PREFETCH_DISTANCE

    @property
    def channels(self) -> int:
        return self.src.desc.dims[1]

    @property
    def pixels(self) -> int:
        return math.prod(self.src.desc.dims[2:])

    @property
    def burst(self) -> int:
        """How many pixels a vector of channels takes before the next vector has its turn. Bursts are even."""
        bursts = ceil_div(self.pixels, PIXELS_AT_ONCE)
        return ceil_div(self.pixels, bursts)

    @property
    def halvings(self) -> list[tuple[int, int]]:
        """The width before and after each step in which a vector's lanes are merged."""
        return [(2 * half, half) for half in (8, 4, 2, 1) if half < self.width]

    def vector_cases(self, length: int) -> Iterator[VectorCase]:
        for test, start, size in stretches("vector", length, self.width):
            bounds = [Bound(lanes(self.width), size)] if size < self.width else []
            yield VectorCase(test, start + lanes(self.width), size, bounds)

    def src_offset(self, channel: Index, pixel: Index) -> Index:
        return self.src.at([var("row"), channel, *unravel(pixel, self.src.desc.dims[2:])])

    def dst_coordinates(self, channel: Index) -> list[Index]:
        spatial = [Index() for _ in self.src.desc.dims[2:]]
        return [var("row"), channel, *spatial]


def global_pool_launches(
    op: PoolForward, src: Tensor, epilogues: tuple[Epilogue, ...], device: Device
) -> tuple[Launch, ...]:
    images, channels = src.desc.dims[:2]
    if inner_dim(src.desc) == 1:
        template = "ops/pool/global_cpu_channels.cl.mako"
        contiguous = src.desc.digits[-1].size
        width = _vector_width(contiguous, FULL_WIDTH)
        all_vectors = ceil_div(contiguous, width)
        most_vectors = max(4, ACCUMULATED_VECTORS // max(2, device.compute_units))
        vectors = ceil_div(all_vectors, ceil_div(all_vectors, most_vectors))
        steps = ceil_div(channels, vectors * width)
    else:
        template = "ops/pool/global_cpu_pixels.cl.mako"
        is_long = op.taps > 4 * FULL_WIDTH  # otherwise merging the extra lanes costs more than they save
        width = _vector_width(op.taps, FULL_WIDTH if is_long else device.lanes)
        vectors = 1
        steps = channels
    plan = CpuGlobalPool(_fold(op), src, epilogues, width, vectors, steps)
    tensors = (src, *(tensor for epilogue in epilogues for tensor in epilogue.tensors))
    return launch_threads(template, plan, tensors, images * steps, device)


def _fold(op: PoolForward) -> PixelFold:
    if op.algorithm == "max":
        return PixelFold.maximum()
    if op.taps > PLAIN_SUM_PIXELS:
        return PixelFold.compensated_average(op.taps)
    return PixelFold.plain_average(op.taps)


def _vector_width(length: int, widest: int) -> int:
    """The largest power of two that is at most `length`, but at least 2 and at most `widest`."""
    return min(widest, max(2, power_of_two_within(length)))
