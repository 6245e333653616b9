"""The kernel for contractions that are too thin to fill a tile: depthwise convolution, few rows, and plain sums.

Nothing is packed. Each axis of the contraction is taken apart into the loops that it stands for, and both operands are
read in vectors along the one loop in which memory is most nearly contiguous. A few neighbouring outputs are computed
together, so that they share their loads.

Take a 3x3 depthwise convolution of 32 channels to a 14x14 NHWC image, with AVX2. The batch axis is the channels, M is
two loops (m0 across the image and m1 down it), and K is two more (k0 and k1, the taps):

    for each line, which the threads share:       # the image, m1, and m0 in strips of 7 pixels
        for batch0 in range(0, 32, 8):            # the vector loop
            sums = 7 vectors of zeros
            for k1 in range(3):                   # the segments of a sum
                for k0 in range(3):               # its terms, unrolled: 9 loads of A and 3 of B serve 21 multiply-adds
                    sums[pixel] += A[pixel + k0] * B[k0], for each of the 7 pixels
            store the sums

If the vector loop is one of K's, as for a row times transposed weights, the sums are dot products, and their lanes are
added up at the end.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import SIZE_FIELDS, Contraction, Operand
from primlib.cl.cores.gemm_cpu.axes import Loop, addresses, covered, divisors, loops
from primlib.cl.cores.gemm_cpu.split_k import can_split, split_k
from primlib.cl.device import Device
from primlib.cl.index import LANE, Bound, Index, ceil_div, condition, lanes, power_of_two_within, unravel, var
from primlib.cl.plan import Launch

MAX_ACCUMULATORS = 9
MAX_DOTS_PER_STRIP = 4
MAX_CHAINS = 4
MAX_UNROLLED_TERMS = 7
MAX_SEGMENT = 128  # terms; a longer strided loop of a varying K is cut, so that work-items can share it
SPLIT_ELEMENTS = 32 * 1024  # of an operand in one split, which stay in cache while each vector of sums passes over them


@dataclass(frozen=True)
class AxisLoop:
    """One of the loops that an axis stands for, taken `step` positions at a time.

    If `step` does not divide the size, the last step starts early and overlaps the one before.
    """

    name: str  # of its C variable, which counts the steps
    axis: str
    unit: int  # the positions of the axis in one position of this loop
    size: int
    stride: int  # in memory
    step: int = 1

    @property
    def steps(self) -> int:
        return ceil_div(self.size, self.step)

    @property
    def overlap(self) -> int:
        """How many positions the last step shares with the one before."""
        return -self.size % self.step

    @property
    def start(self) -> Index:
        """The first position of the current step."""
        if self.overlap:
            return var(f"{self.name}_start", self.size - self.step + 1)
        return var(self.name, self.steps) * self.step


class VectorOutput(NamedTuple):
    """One of the vectors of sums that the kernel computes together."""

    accumulator: str
    coordinates: tuple[Index, ...]
    repeated_in: list[AxisLoop]  # the strips whose last step finds this output already stored


class LoadOfA(NamedTuple):
    """A vector of A in the innermost loop, and all the multiply-adds that use it."""

    operand: Operand  # with the bounds that are not tested for the whole segment
    uses: list[tuple[str, str]]  # the names of an accumulator and of a vector of B
    end_bounds: list[Bound]  # those of the first and the last lane; if they hold, so do those of all lanes
    is_ragged: bool  # whether some lanes may be out of bounds while others are not


class InnerBody(NamedTuple):
    """The unrolled body of the innermost loop. Each distinct vector of A and of B is loaded once."""

    a_loads: list[LoadOfA]
    b_loads: dict[Operand, str]  # each vector, and its name
    segment_bounds: list[Bound]  # the bounds of A that hold or fail for a whole segment


@dataclass(frozen=True)
class DirectVectorKernel:
    """The decisions for one kernel, and the unrolled code that follows from them."""

    contraction: Contraction  # under split-K, its output is the scratch
    vector: AxisLoop  # the loop along the lanes
    strips: tuple[AxisLoop, ...]  # the loops of M and N whose steps are unrolled
    line_loops: tuple[AxisLoop, ...]  # the output's loops that number the lines, outermost first
    loops_over_vectors: bool  # whether the vector loop runs inside each line, and is not one of the `line_loops`
    segment_loops: tuple[AxisLoop, ...]  # the loops of K that number the segments of a sum, outermost first
    terms: AxisLoop  # K's innermost loop, which is one segment
    chains: int  # a lone sum is kept in this many parts, so that an addition need not wait for the one before
    is_split: bool

    @property
    def arithmetic(self) -> Arithmetic:
        return self.contraction.arithmetic

    @property
    def is_dot(self) -> bool:
        """Whether a vector's lanes are terms of one sum."""
        return self.vector.axis == "k"

    @property
    def segments(self) -> int:
        return self.contraction.k // self.terms.size

    @property
    def accumulators(self) -> list[str]:
        return [f"sum{number}" for number in range(len(self._strip_places) * self.chains)]

    @property
    def masks_overlap(self) -> bool:
        """Whether the lanes that the last vector shares with the one before must not be stored a second time.

        A sum post-op would add them twice, and in a line of its own another thread may be storing them.
        """
        return self.vector.overlap > 0 and (self.contraction.epilogue.reads_output or not self.loops_over_vectors)

    def line_steps(self) -> list[Index]:
        """From `line`: the split or the unit of a varying M, and then the step of each of the `line_loops`."""
        return _unravel_steps("line", self.line_loops, self.is_split or self.contraction.varies("m"))

    def segment_steps(self) -> list[Index]:
        """From `segment`: the unit of a varying K, and then the step of each of the `segment_loops`."""
        return _unravel_steps("segment", self.segment_loops, self.contraction.varies("k"))

    def outputs(self) -> list[VectorOutput]:
        outputs = []
        for accumulator, places in zip(self.accumulators, self._strip_places):
            repeated_in = [strip for strip, place in zip(self.strips, places) if place < strip.overlap]
            coordinates = self.contraction.coordinates_at(**self._axes_at(places, 0))
            outputs.append(VectorOutput(accumulator, coordinates, repeated_in))
        return outputs

    @cached_property
    def body(self) -> InnerBody:
        uses: dict[Operand, list[tuple[str, str]]] = {}
        b_loads: dict[Operand, str] = {}
        for number, places in enumerate(self._strip_places):
            for term in range(1 if self.is_dot else self.terms.step):
                axes = self._axes_at(places, term)
                b_name = b_loads.setdefault(self.contraction.b.substitute(**axes), f"b{len(b_loads)}")
                accumulator = f"sum{number + term % self.chains}"
                uses.setdefault(self.contraction.a.substitute(**axes), []).append((accumulator, b_name))
        segment_bounds = self._segment_bounds(list(uses))
        a_loads = []
        for a, its_uses in uses.items():
            bounds = [bound for bound in a.bounds if bound not in segment_bounds]
            first_lane = [bound.at(0) for bound in bounds]
            last_lane = [bound.at(self.vector.step - 1) for bound in bounds]
            a_loads.append(LoadOfA(a.with_bounds(bounds), its_uses, first_lane + last_lane, first_lane != last_lane))
        return InnerBody(a_loads, b_loads, segment_bounds)

    def lane_tests(self, bounds: Sequence[Bound], repeated: int) -> list[str]:
        """For each lane, the C test that its term counts. The first `repeated` were summed with the vector before."""
        tests = ["false"] * repeated
        for lane in range(repeated, self.vector.step):
            tests.append(condition(bound.at(lane) for bound in bounds) or "true")
        return tests

    @cached_property
    def _strip_places(self) -> list[tuple[int, ...]]:
        """For each vector of sums, its place in the step of each strip."""
        return list(itertools.product(*(range(strip.step) for strip in self.strips)))

    def _axes_at(self, places: tuple[int, ...], term: int) -> dict[str, Index]:
        """The contraction's variables at the lanes of one vector of sums, and at one of the unrolled terms."""
        nest = {loop.name: loop for loop in (*self.line_loops, self.vector, *self.segment_loops, self.terms)}
        positions = {name: loop.start for name, loop in nest.items()}
        for strip, place in zip(self.strips, places):
            if self.is_dot and not strip.overlap:
                # With a strip's dot products far apart, each reads on in memory from where the one before ended.
                positions[strip.name] = var(strip.name, strip.steps) + place * strip.steps
            else:
                positions[strip.name] += place
        positions[self.terms.name] += term
        positions[self.vector.name] += lanes(self.vector.step)
        axes = dict.fromkeys(SIZE_FIELDS, Index())
        for name, loop in nest.items():
            axes[loop.axis] += positions[name] * loop.unit
        for varying in self.contraction.varying:
            axes[varying.name] += var("unit") * varying.unit
        return axes

    def _segment_bounds(self, a_vectors: Sequence[Operand]) -> list[Bound]:
        changing = {LANE, *self.terms.start.variables}
        common = [bound for bound in a_vectors[0].bounds if all(bound in a.bounds for a in a_vectors)]
        return [bound for bound in common if bound.value.variables.isdisjoint(changing)]


def direct_vector_launches(contraction: Contraction, device: Device, scratch: int = 0) -> tuple[Launch, ...]:
    """The kernel and, under split-K, the one that adds up its parts. M or K may vary, but not both."""
    kernel = plan_direct_vector(contraction, device.lanes)
    units = contraction.m // contraction.unit("m")
    scalars = {"segments": kernel.segments} if contraction.varies("k") else {}
    combine: tuple[Launch, ...] = ()
    if contraction.varies("k") and can_split(contraction):
        units = scalars["splits"] = _choose_splits(kernel, device)
        parts, adding = split_k(contraction, units, scratch, batch_is_innermost=kernel.vector.axis == "batch")
        kernel = replace(kernel, contraction=parts, is_split=True)
        combine = direct_vector_launches(adding, device)
    lines = units * math.prod(loop.steps for loop in kernel.line_loops)
    grid = (min(lines, device.compute_units),)
    template = "cores/gemm_cpu/direct_vector.cl.mako"
    tensors, indices = kernel.contraction.tensors, kernel.contraction.indices
    launch = Launch(template, kernel, tensors, grid, (1,), {"lines": lines, **scalars}, indices=indices)
    if contraction.varies("m"):  # the kernel follows from one unit of M
        launch = replace(launch, source_key=(contraction.known, device.lanes))
    return (launch, *combine)


def plan_direct_vector(contraction: Contraction, max_lanes: int) -> DirectVectorKernel:
    nest = [loop for axis in SIZE_FIELDS for loop in _axis_loops(contraction, axis)]
    vector = _choose_vector(nest, max_lanes)
    is_dot = vector.axis == "k"
    strips = _choose_strips(contraction, nest, vector)

    # The output's loops run in the order of memory. Among dot products, that reads the larger operand once.
    stepped = {loop.name: loop for loop in (vector, *strips)}
    output_loops = [stepped.get(loop.name, loop) for loop in nest if loop.axis != "k"]
    output_loops.sort(key=lambda loop: (loop is vector, -abs(loop.stride), -loop.size))
    loops_over_vectors = not is_dot and sum(loop.steps > 1 for loop in output_loops) > 1
    line_loops = output_loops[:-1] if loops_over_vectors else output_loops

    k_loops = [loop for loop in nest if loop.axis == "k"]
    terms = vector if is_dot else _with_unrolled_terms(k_loops[0], has_strips=bool(strips))
    segment_loops = [loop for loop in reversed(k_loops) if loop.name != terms.name]
    chains = 1 if strips or is_dot else min(MAX_CHAINS, terms.step)
    return DirectVectorKernel(
        contraction, vector, strips, tuple(line_loops), loops_over_vectors, tuple(segment_loops), terms, chains, False
    )


def _axis_loops(contraction: Contraction, axis: str) -> list[AxisLoop]:
    """The loops that an axis stands for, or one unit of it if it varies, innermost first. K has at least one."""
    size = contraction.unit(axis)
    operand = contraction.a if axis in contraction.a.offset.variables else contraction.b
    indices = addresses(operand)
    if axis == "m" and contraction.varies("m"):
        indices.append(contraction.output.offset)
    nest = list(loops(indices, axis, size))
    rest = size // covered(nest)
    if rest > 1 or (axis == "k" and not nest):
        nest.append(Loop(rest, 0))
    if axis == "k" and contraction.varies("k") and nest[0].size > MAX_SEGMENT and nest[0].stride > 2:
        whole, stride = nest[0]
        part = next(divisor for divisor in divisors(whole) if divisor <= MAX_SEGMENT)
        nest[:1] = [Loop(part, stride), Loop(whole // part, stride * part)]
    return [AxisLoop(f"{axis}{level}", axis, covered(nest[:level]), *loop) for level, loop in enumerate(nest)]


def _choose_vector(nest: Sequence[AxisLoop], max_lanes: int) -> AxisLoop:
    """The loop that fills a vector best for the memory that it spans, with that vector as its step."""

    def merit(loop: AxisLoop) -> tuple[float, int]:
        density = min(loop.size, 16) / abs(loop.stride) if loop.stride else 0
        return density, loop.size

    best = max(nest, key=merit)
    return replace(best, step=min(max_lanes, power_of_two_within(best.size)))


def _choose_strips(contraction: Contraction, nest: Sequence[AxisLoop], vector: AxisLoop) -> tuple[AxisLoop, ...]:
    """The loops of M and N to unroll, with their steps. The sums of a strip share the loads of one operand."""
    across_lanes = {vector.axis: lanes(vector.step) * vector.unit}
    if any(bound.substitute(**across_lanes).is_by_lane for bound in contraction.a.bounds):
        return ()  # each vector at an edge takes code of its own
    candidates = [loop for loop in nest if loop.axis in ("m", "n") and loop.name != vector.name]
    strips = []
    room = MAX_ACCUMULATORS
    for loop in sorted(candidates, key=lambda loop: (loop.unit, loop.size)):
        longest = min(room, MAX_DOTS_PER_STRIP) if vector.axis == "k" else room
        step = _cheapest_step(loop.size, longest)
        if step > 1:
            strips.append(replace(loop, step=step))
        room //= step
    return tuple(strips)


def _cheapest_step(size: int, longest: int) -> int:
    """The step that covers a loop soonest, if each costs as much as two more of its positions."""
    return min(range(1, min(size, longest) + 1), key=lambda step: ceil_div(size, step) * (step + 2))


def _with_unrolled_terms(loop: AxisLoop, has_strips: bool) -> AxisLoop:
    """K's innermost loop, with as many terms in a step as divide it. With strips, a long loop has work enough."""
    if has_strips and loop.size > MAX_UNROLLED_TERMS:
        return loop
    return replace(loop, step=next(step for step in divisors(loop.size) if step <= MAX_UNROLLED_TERMS))


def _choose_splits(kernel: DirectVectorKernel, device: Device) -> int:
    """One split for each core, or more where several vectors of sums pass over the same memory."""
    contraction = kernel.contraction
    elements = contraction.k * contraction.batches * contraction.n
    rounds = 1 if kernel.is_dot else ceil_div(elements, SPLIT_ELEMENTS * device.compute_units)
    return min(kernel.segments, rounds * device.compute_units)


def _unravel_steps(name: str, nest: Sequence[AxisLoop], has_outer: bool) -> list[Index]:
    """The variable `name` as a number of whole passes over the loops (0 unless `has_outer`), and each loop's step."""
    outer = 2 if has_outer else 1  # unravel puts no limit on a leading digit, so any size above 1 will do
    return unravel(var(name), [outer, *(loop.steps for loop in nest)])
