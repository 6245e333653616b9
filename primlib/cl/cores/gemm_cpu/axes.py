"""The structure of a contraction's axes, read off its symbolic offsets.

A convolution's K is one flat axis that stands for several loops: over taps and channels, say. These functions find
those loops again, and so tell a planner where memory is contiguous.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlib.cl.cores.contraction import Contraction, Operand
from primlib.cl.index import Index, lanes, unravel, var


class Loop(NamedTuple):
    size: int
    stride: int  # in memory, in elements


def is_contiguous(offset: Index, axis: str, width: int) -> bool:
    """Whether the elements of every vector along the axis lie side by side. Vectors start at multiples of `width`."""
    return offset.substitute(**{axis: var("vector") * width + lanes(width)}).is_contiguous(width)


def extent(contraction: Contraction, axis: str) -> int:
    """The size at which to examine an axis. A varying one gets at least two units, so that their distance shows."""
    size = contraction.size(axis)
    return max(size, 2 * contraction.unit(axis)) if contraction.varies(axis) else size


def divisors(number: int) -> list[int]:
    """The divisors of `number`, from the largest down."""
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    large = [number // divisor for divisor in small]
    return sorted({*small, *large}, reverse=True)


def covered(nest: Sequence[Loop]) -> int:
    """How many positions of an axis these nested loops go through."""
    return math.prod(loop.size for loop in nest)


def addresses(operand: Operand) -> list[Index]:
    """What a kernel computes to load an element: the operand's offset, and the value of each of its bounds."""
    return [operand.offset, *(bound.value for bound in operand.bounds)]


def loops(indices: Sequence[Index], axis: str, size: int) -> tuple[Loop, ...]:
    """The axis as nested loops, innermost first, along each of which all the indices advance evenly.

    The strides are those of the first index. The offset `k / 60 * 200 + k % 60` over 180 terms gives a loop of 60 with
    stride 1, inside one of 3 with stride 200. Under a blocked layout the loops may cover only a part of the axis.
    """
    return _loops(tuple(indices), axis, size)


@functools.lru_cache(1024)
def _loops(indices: tuple[Index, ...], axis: str, size: int) -> tuple[Loop, ...]:
    nest: list[Loop] = []
    while covered(nest) < size:
        loop = _longest_loop(indices, axis, size, covered(nest))
        if loop is None:
            break
        nest.append(loop)
    return tuple(nest)


def _longest_loop(indices: Sequence[Index], axis: str, size: int, unit: int) -> Loop | None:
    """The longest loop whose steps are `unit` positions of the axis, and along which all the indices advance evenly."""
    for count in divisors(size // unit)[:-1]:
        position = (var("outer") * count + var("step", count)) * unit + var("inner", unit)
        strides = [index.substitute(**{axis: position}).stride_along("step") for index in indices]
        if strides[0] is not None and None not in strides:
            return Loop(count, strides[0])
    return None


@dataclass(frozen=True)
class ContiguousRun:
    """Where the vectors along an axis are contiguous: wherever they do not cross a multiple of `period`.

    In NCHW, the rows of a convolution are runs whose period is the pixels of one image. A period of 0 is endless.
    """

    width: int  # of a vector
    period: int
    may_cross: bool = True  # whether a kernel has to test each vector

    @property
    def position(self) -> Index:
        """The lanes' positions on the axis, in the variables that `locate` in vectors.cl.mako defines."""
        if not self.period:
            return var("in_run") + lanes(self.width)
        return var("run") * self.period + var("in_run", self.period - self.width + 1) + lanes(self.width)


def find_run(offset: Index, axis: str, size: int, width: int, is_aligned: bool = True) -> ContiguousRun | None:
    """How vectors of `width` along the axis lie, or None if they are not contiguous.

    With `is_aligned`, vectors start only at multiples of their width.
    """
    for run in _candidate_runs(offset, axis, size, width, is_aligned):
        if offset.substitute(**{axis: run.position}).is_contiguous(width):
            return run
    return None


def _candidate_runs(offset: Index, axis: str, size: int, width: int, is_aligned: bool) -> Iterator[ContiguousRun]:
    """The runs that need no test come first, and then those that most vectors pass."""
    if is_aligned:
        yield ContiguousRun(width, width, may_cross=False)
    yield ContiguousRun(width, 0, may_cross=False)
    nest = loops([offset], axis, size)
    if nest and nest[0].size >= width:
        yield ContiguousRun(width, nest[0].size)
    yield ContiguousRun(width, width)


def in_order_of_a(contraction: Contraction, axis: str) -> Contraction:
    """The same sums, with the axis renumbered so that it goes through A's memory in order."""
    size = contraction.size(axis)
    nest = loops(addresses(contraction.a), axis, size)
    outermost_first = list(reversed(range(len(nest))))
    by_stride = sorted(outermost_first, key=lambda level: -abs(nest[level].stride))
    if covered(nest) < size or by_stride == outermost_first:
        return contraction
    # Substituting in two rounds lets the old loops' divisions fold away before the new ones enter.
    old_position = Index()
    for level, loop in enumerate(nest):
        old_position += var(f"loop{level}", loop.size) * covered(nest[:level])
    new_steps = unravel(var(axis), [nest[level].size for level in by_stride])
    in_loops = contraction.substitute(**{axis: old_position})
    return in_loops.substitute(**{f"loop{level}": step for level, step in zip(by_stride, new_steps)})
