"""Contractions too thin for the register tile: depthwise convolution, products of few rows, and plain sums.

Nothing is copied. Both factors are read in vectors along the loop in which memory is most nearly contiguous.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand
from primlib.cl.cores.gemm_cpu.axes import Loop, divisors, loops, substituted
from primlib.cl.cores.gemm_cpu.problem import CpuGemmProblem
from primlib.cl.device import Device
from primlib.cl.index import LANE, Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.plan import Launch, Tensor
from primlib.layout import MemoryDesc

AXES = ("batch", "m", "n", "k")
SUMS = 9  # in registers at once
UNROLLED = 7  # the most terms
LONG = 128  # terms; a longer loop is split, so that work-items can share it
SLICE = 32 * 1024  # elements of a factor that stay in cache while each vector of sums passes over them


@dataclass(frozen=True)
class LoopDigit:
    """A loop of an axis, taken `step` positions at a time. The last step may overlap the one before."""

    name: str
    axis: str
    unit: int
    size: int
    stride: int  # in memory
    step: int = 1

    @property
    def count(self) -> int:
        return ceil_div(self.size, self.step)

    @property
    def overlap(self) -> int:
        return -self.size % self.step

    @property
    def start(self) -> Index:
        if self.overlap:
            return var(f"{self.name}_start", self.size - self.step + 1)
        return var(self.name, self.count) * self.step

    def spread(self, offset: int) -> Index:
        """A position of a step, if those are as far apart as they can be."""
        return var(self.name, self.count) + offset * self.count


@dataclass(frozen=True)
class DirectVectorKernel:
    problem: CpuGemmProblem
    lanes: int
    is_sliced: bool = False

    @cached_property
    def vector(self) -> LoopDigit:
        digit = max(self._digits, key=lambda digit: (min(digit.size, 16) / (abs(digit.stride) or math.inf), digit.size))
        return replace(digit, step=min(self.lanes, 1 << (digit.size.bit_length() - 1)))

    @property
    def is_dot(self) -> bool:
        """Whether a vector's lanes are terms of one sum."""
        return self.vector.axis == "k"

    @cached_property
    def strips(self) -> list[LoopDigit]:
        """The digits of the rows and columns that are unrolled. Their sums share the loads of one factor."""
        found, room = [], 1 if self._has_ragged_vectors else SUMS
        others = [digit for digit in self._digits if digit.axis in ("m", "n") and digit.name != self.vector.name]
        for digit in sorted(others, key=lambda digit: (digit.unit, digit.size)):
            most = min(digit.size, room, 4 if self.is_dot else room)
            step = min(range(1, most + 1), key=lambda step: ceil_div(digit.size, step) * (step + 2))
            found += [replace(digit, step=step)] * (step > 1)
            room //= step
        return found

    @cached_property
    def kept(self) -> list[LoopDigit]:
        """The digits of the output, outermost first. Among dot products, the larger factor is read once."""
        stepped = {digit.name: digit for digit in (self.vector, *self.strips)}
        digits = [stepped.get(digit.name, digit) for digit in self._digits if digit.axis != "k"]
        return sorted(digits, key=lambda digit: (digit.name == self.vector.name, -abs(digit.stride), -digit.size))

    @property
    def inner(self) -> list[LoopDigit]:
        """The loop inside each line. The other digits of the output number the lines, which work-items share."""
        return [self.vector] if not self.is_dot and sum(digit.count > 1 for digit in self.kept) > 1 else []

    @property
    def line(self) -> list[LoopDigit]:
        return [digit for digit in self.kept if digit not in self.inner]

    @cached_property
    def term(self) -> LoopDigit:
        """The innermost loop of a sum."""
        digit = self.vector if self.is_dot else next(digit for digit in self._digits if digit.axis == "k")
        if self.is_dot or (digit.size > UNROLLED and self.strips):
            return digit
        return replace(digit, step=next(step for step in divisors(digit.size) if step <= UNROLLED))

    @property
    def chains(self) -> int:
        """A lone sum is kept in parts, so that each addition need not wait for the one before."""
        return 1 if self.strips or self.is_dot else min(4, self.term.step)

    @property
    def segment(self) -> list[LoopDigit]:
        """The other digits of a sum, outermost first."""
        return [digit for digit in reversed(self._digits) if digit.axis == "k" and digit.name != self.term.name]

    @property
    def segments(self) -> int:
        return self.problem.sums.k // self.term.size

    @property
    def cells(self) -> list[tuple[int, ...]]:
        """For each sum in registers, its position in each strip."""
        return list(itertools.product(*(range(digit.step) for digit in self.strips)))

    def at(self, cell: tuple[int, ...], term: int = 0) -> Contraction:
        """The contraction at the lanes of one sum, and one of the unrolled terms."""
        positions = {digit.name: digit.start for digit in (*self.kept, self.term, *self.segment)}
        for digit, offset in zip(self.strips, cell):
            # If a strip's dot products lie far apart, each reads on in memory from where the one before ended.
            is_spread = self.is_dot and not digit.overlap
            positions[digit.name] = digit.spread(offset) if is_spread else digit.start + offset
        positions[self.term.name] += term
        positions[self.vector.name] += lanes(self.vector.step)
        axes = dict.fromkeys(AXES, Index())
        for digit in self._digits:
            axes[digit.axis] += positions[digit.name] * digit.unit
        if grows := self.problem.grows:
            axes[grows] += var("image") * self.problem.per_image(grows)
        return substituted(self.problem.sums, **axes)

    @cached_property
    def loads(self) -> tuple[dict[Operand, list[tuple[int, int]]], list[Operand]]:
        """Each distinct element of `a`, with the numbers of the sums and the `b`s that it meets; and those `b`s."""
        uses: dict[Operand, list[tuple[int, int]]] = {}
        others: dict[Operand, int] = {}
        for number, cell in enumerate(self.cells):
            for term in range(1 if self.is_dot else self.term.step):
                at = self.at(cell, term)
                uses.setdefault(at.a, []).append((number + term % self.chains, others.setdefault(at.b, len(others))))
        return uses, list(others)

    @property
    def shared_bounds(self) -> list[Bound]:
        """Those that hold or fail for a whole segment."""
        first, *rest = self.loads[0]
        varying = {LANE, *self.term.start.variables}
        shared = (bound for bound in first.bounds if all(bound in operand.bounds for operand in rest))
        return [bound for bound in shared if bound.value.variables.isdisjoint(varying)]

    def numbered(self, number: str, digits: list[LoopDigit], is_open: bool) -> list[Index]:
        """What `number` counts beyond the digits, if it `is_open`, and then each digit's step."""
        return unravel(var(number), [1 + is_open, *(digit.count for digit in digits)])

    def launches(self, device: Device) -> Iterator[Launch]:
        problem, after, repeats = self.problem, list[Launch](), self.problem.images if self.problem.grows == "m" else 1
        plan = self
        if problem.grows == "k" and problem.may_slice:
            units, size = device.compute_units, problem.sums.k * problem.sums.batches * problem.sums.n
            repeats = min(self.segments, units * (1 if self.is_dot else ceil_div(size, SLICE * units)))
            problem, after = sliced(problem, repeats, self.vector.axis, device)
            plan = replace(self, problem=problem, is_sliced=True)
        lines = repeats * math.prod(digit.count for digit in self.line)
        scalars = {"lines": lines} | ({"segments": self.segments} if problem.grows == "k" else {})
        scalars |= {"slices": repeats} if plan.is_sliced else {}
        yield Launch(
            "cores/gemm_cpu/thin.cl.mako", plan, problem.tensors, (min(lines, device.compute_units),), (1,), scalars
        )
        yield from after

    @property
    def _has_ragged_vectors(self) -> bool:
        """Whether some lanes of a vector may be out of bounds while others are not."""
        position = {self.vector.axis: lanes(self.vector.step) * self.vector.unit}
        return any(LANE in bound.value.substitute(**position).variables for bound in self.problem.sums.a.bounds)

    @cached_property
    def _digits(self) -> list[LoopDigit]:
        """Of each axis, innermost first. The depth has at least one."""
        sums, found = self.problem.sums, list[LoopDigit]()
        for axis in AXES:
            guide, size = sums.a if axis in sums.a.offset.variables else sums.b, self.problem.per_image(axis)
            outputs = [sums.epilogue.output.at(sums.coordinates)] * (axis == "m" == self.problem.grows)
            nest = loops([guide.offset, *(bound.value for bound in guide.bounds), *outputs], axis, size)
            rest = size // math.prod(loop.size for loop in nest)
            nest += [Loop(rest, 0)] * (rest > 1 or (axis == "k" and not nest))
            if axis == "k" == self.problem.grows and nest[0].size > LONG and nest[0].stride > 2:
                part = next(divisor for divisor in divisors(nest[0].size) if divisor <= LONG)
                nest[:1] = [Loop(part, nest[0].stride), Loop(nest[0].size // part, nest[0].stride * part)]
            for level, loop in enumerate(nest):
                found.append(LoopDigit(f"{axis}{level}", axis, math.prod(own.size for own in nest[:level]), *loop))
        return found


def sliced(problem: CpuGemmProblem, slices: int, along: str, device: Device) -> tuple[CpuGemmProblem, list[Launch]]:
    """The problem with each `slice` of its sums left in scratch, and the launch that adds them up in a fixed order."""
    sums, size = problem.sums, problem.sums.batches * problem.sums.m * problem.sums.n
    batch = BATCH if sums.batches > 1 else Index()
    place = (M * sums.n + N) * sums.batches + batch if along == "batch" else (batch * sums.m + M) * sums.n + N
    partial = Tensor("partial", MemoryDesc((max(2, slices) * size,)), scratch=problem.scratch)
    parts = replace(sums, epilogue=Epilogue(replace(partial, writes=True)), coordinates=(var("slice") * size + place,))
    total = replace(sums, k=slices, a=Operand(partial, K * size + place), b=Operand(None))
    combine = DirectVectorKernel(CpuGemmProblem(total, grows="k", images=slices), device.lanes)
    return replace(problem, sums=parts), list(combine.launches(device))
