"""The structure of a contraction's flat axes, read off its symbolic offsets."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.cl.cores.contraction import Contraction, M, N
from primlib.cl.index import Index, lanes, unravel, var


class Loop(NamedTuple):
    size: int
    stride: int


def stride_of(index: Index, name: str) -> int | None:
    """The variable's coefficient, if the index is linear in it."""
    rest = Index(0, tuple(term for term in index.terms if str(term[0]) != name))
    return None if name in rest.variables else sum(factor for atom, factor in index.terms if str(atom) == name)


def divisors(number: int) -> list[int]:
    """From the largest down."""
    small = [divisor for divisor in range(1, math.isqrt(number) + 1) if number % divisor == 0]
    return sorted({*small, *(number // divisor for divisor in small)}, reverse=True)


def loops(indices: Sequence[Index], axis: str, size: int) -> list[Loop]:
    """The axis as nested loops in which all the indices are linear, innermost first, with the first index's strides.

    Under a blocked layout, they may cover only a part of it.
    """
    return list(_loops(tuple(indices), axis, size))


@functools.lru_cache(1024)
def _loops(indices: tuple[Index, ...], axis: str, size: int) -> list[Loop]:
    found: list[Loop] = []
    while (unit := math.prod(loop.size for loop in found)) < size:
        for count in divisors(size // unit)[:-1]:
            position = (var("outer") * count + var("step", count)) * unit + var("inner", unit)
            strides = [stride_of(index.substitute(**{axis: position}), "step") for index in indices]
            if strides[0] is not None and None not in strides:
                found.append(Loop(count, strides[0]))
                break
        else:
            break
    return found


@dataclass(frozen=True)
class Run:
    """`width` neighbours on an axis lie side by side, unless they cross a multiple of `period`, where that is not 0."""

    width: int
    period: int

    @staticmethod
    def of(offset: Index, axis: str, size: int, width: int, is_aligned: bool = True) -> Run | None:
        """With `is_aligned`, vectors start only at multiples of their width."""

        def periods() -> Iterator[int]:
            yield from [width] * is_aligned + [0]
            yield from (loop.size for loop in loops([offset], axis, size)[:1] if loop.size >= width)
            yield width

        runs = (Run(width, period) for period in periods())
        return next((run for run in runs if offset.substitute(**{axis: run.position}).is_contiguous(width)), None)

    @property
    def position(self) -> Index:
        """Of the lanes, in terms of the variables that `within` in vectors.cl.mako declares."""
        if not self.period:
            return var("in_run") + lanes(self.width)
        return var("run") * self.period + var("in_run", self.period - self.width + 1) + lanes(self.width)


def substituted(problem: Contraction, **values: Index) -> Contraction:
    coordinates = tuple(coordinate.substitute(**values) for coordinate in problem.coordinates)
    return replace(problem, a=problem.a.substitute(**values), b=problem.b.substitute(**values), coordinates=coordinates)


def transposed(problem: Contraction) -> Contraction:
    swapped = substituted(problem, m=N, n=M)
    return replace(swapped, m=problem.n, n=problem.m, a=swapped.b, b=swapped.a)


def in_order_of_a(problem: Contraction, axis: str) -> Contraction:
    """The same sums, with the axis renumbered to follow the first operand through memory."""
    size = getattr(problem, axis)
    nest = loops([problem.a.offset, *(bound.value for bound in problem.a.bounds)], axis, size)
    order = sorted(range(len(nest)), key=lambda level: (-abs(nest[level].stride), -level))
    if math.prod(loop.size for loop in nest) < size or order == sorted(order, reverse=True):
        return problem
    digits = dict(zip(order, unravel(var(axis), [nest[level].size for level in order])))
    new = [var(f"digit{level}", loop.size) for level, loop in enumerate(nest)]
    old = sum((digit * math.prod(loop.size for loop in nest[:level]) for level, digit in enumerate(new)), Index())
    return substituted(substituted(problem, **{axis: old}), **{f"digit{level}": at for level, at in digits.items()})
