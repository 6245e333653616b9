"""Resampling on a CPU in layouts such as NCHW, where the lanes of a vector lie along a resampled axis.

Both directions are the same kind of sum. Along each axis, a position of the *target* (dst or diff_src) takes a weighted
sum of a few neighbouring positions of the *source* (src or diff_dst), which are its *taps*. A thread computes one line
of the target at a time, in two steps:

    blended = the weighted sum of the source's lines that the outer axes give this line      # whole vectors
    target[x] = sum over the taps of weights[tap][x] * blended[first[x] + tap]               # a gather for each tap

The tables `weights` and `first` are the same for every line, so a thread fills them once. If the ratio of the sizes
makes the taps repeat from vector to vector, as a factor of 2 does, the gather is a fixed shuffle. Long lines are cut
into chunks. A tap of weight 0 is skipped, since it might be infinite. planner.py explains the units of the positions.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.swizzle import swizzle
from primlib.cl.cores.threads.affinity import with_affinity
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, power_of_two_within, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, require_types, resolve_layouts, with_varying_dims
from primlib.primitives.resampling import Resampling, ResamplingForward

TYPES = [name for name in DTYPES if name != "s32"]  # a float would round an s32 that is only copied
TABLE_ELEMENTS = 4096  # a chunk's weights, and its piece of the source, each stay below about this many
MAX_RATIO = 256  # of the length of the source's lines to that of the target's
MAX_LINES = 4096  # of the source, in one line of the target
MAX_UNROLLED_TAPS = 4


@dataclass(frozen=True)
class ResampledAxis:
    """One spatial axis. Source positions are counted from `taps` before the first, so that none is negative."""

    dim: int
    inputs: int
    outputs: int
    is_linear: bool
    is_backward: bool

    @property
    def sources(self) -> int:
        return self.outputs if self.is_backward else self.inputs

    @property
    def targets(self) -> int:
        return self.inputs if self.is_backward else self.outputs

    @property
    def taps(self) -> int:
        reach = 2 if self.is_linear else 1  # in inputs
        return ceil_div(reach * self.outputs, self.inputs) if self.is_backward else reach

    def first(self, target: Index) -> Index:
        """The position of a target's first tap, plus `taps`."""
        unit = 2 * self.targets
        if self.is_backward:
            lowest_distance = 1 - self.outputs if self.is_linear else 0
            numerator = target * 2 * self.outputs + lowest_distance + self.inputs - 1
        else:
            numerator = (2 * target + 1) * self.inputs - (self.outputs if self.is_linear else 0)
        return (numerator + self.taps * unit) // unit

    def weight(self, target: str, source: str) -> str:
        """The C call that gives the weight of a source position, counted from the first, in a target."""
        output, input = (source, target) if self.is_backward else (target, source)
        function = "linear_weight" if self.is_linear else "nearest_weight"
        return f"{function}({output}, {input}, {self.outputs}, {self.inputs})"


@dataclass(frozen=True)
class ResampledLines:
    """What this kernel and that of pixels_cpu.py share: the lines of the target, and the axes that lead to them."""

    source: Tensor
    epilogue: Epilogue
    outer_axes: tuple[ResampledAxis, ...]  # those whose size changes
    axis: ResampledAxis  # along the line

    @property
    def most_lines(self) -> int:
        """How many of the source's lines one line of the target can take."""
        return math.prod(axis.taps for axis in self.outer_axes)

    @property
    def empty_sum(self) -> str:
        """What a sum starts from. A forward pass keeps the sign of a zero that it only copies."""
        return "0" if self.axis.is_backward else "-(real)0"

    @property
    def line_sizes(self) -> Sequence[Index | int]:
        """The sizes through which the variable `line` counts."""
        raise NotImplementedError

    @property
    def line_coordinates(self) -> list[Index]:
        return unravel(var("line"), self.line_sizes)


@dataclass(frozen=True)
class LineKernel(ResampledLines):
    """What lines_cpu.cl.mako prints."""

    width: int  # of the target's vectors
    source_width: int

    @cached_property
    def chunk(self) -> int:
        """The targets in a chunk, which are whole vectors."""
        axis = self.axis
        load = max(axis.taps, ceil_div(axis.sources, axis.targets))
        return min(ceil_div(axis.targets, self.width), max(1, TABLE_ELEMENTS // load // self.width)) * self.width

    @property
    def blended_size(self) -> int:
        """Room for a chunk's taps, and for whole vectors to be read and written at both ends of them."""
        reach = ceil_div(self.chunk * self.axis.sources, self.axis.targets) + self.axis.taps + 1
        return reach + 2 * self.source_width + 2 * self.width

    @property
    def unrolled_taps(self) -> int:
        return self.axis.taps if self.axis.taps <= MAX_UNROLLED_TAPS else 1

    @cached_property
    def shuffle(self) -> list[int] | None:
        """How far each lane's taps lie from those of the first lane, if that is fixed and within two vectors."""
        if self.width == 1 or self.width * self.axis.sources % self.axis.targets:
            return None
        firsts = [self.axis.first(Index(lane)).constant for lane in range(self.width)]
        distances = [first - firsts[0] for first in firsts]
        return distances if distances[-1] < 2 * self.width else None

    def shuffled(self, kind: str) -> str:
        """The vector literal that picks the taps from the vectors `low` and `high`."""
        assert self.shuffle
        return swizzle(kind, [("low" if at < self.width else "high", at % self.width) for at in self.shuffle])

    @property
    def line_sizes(self) -> list[Index | int]:
        output = self.epilogue.output
        return [output.size(0), output.size(1), *output.desc.dims[2:-1]]

    @property
    def line_start(self) -> Index:
        """Where the source's line starts that lies at the variables `source<dim>` along the outer axes."""
        coordinates = [*self.line_coordinates, Index()]
        for axis in self.outer_axes:
            coordinates[axis.dim] = var(f"source{axis.dim}")
        return self.source.at(coordinates)

    @property
    def source_offset(self) -> Index:
        """The source's vector at the position `at` of the line that begins at `start`."""
        return var("start") + (var("at") + lanes(self.source_width)) * self.source.stride(self.axis.dim)

    @property
    def target_coordinates(self) -> list[Index]:
        """Those of the vector at `x`."""
        return [*self.line_coordinates, var("x") + lanes(self.width)]

    @property
    def tail_bound(self) -> Bound:
        """The lanes of a line's last vector that are targets."""
        return Bound(lanes(self.width), self.axis.targets % self.width)

    def launch(self, device: Device) -> Launch:
        lines = math.prod(self.epilogue.output.desc.dims[:-1])
        tensors = (self.source, *self.epilogue.tensors)
        grid = (min(lines, device.compute_units),)
        template = "ops/resampling/lines_cpu.cl.mako"
        return Launch(template, self, tensors, grid, (1,), {"lines": lines}, wide=True, indices=self.line_coordinates)


@implementation("cl:resampling:lines_cpu", takes=("f64",))
def lines_cpu(op: Resampling, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    require_elements(op)
    require_types(op, TYPES)
    descs = with_varying_dims(op, attr, resolve_layouts(op, attr))
    is_backward = not isinstance(op, ResamplingForward)
    source_name, target_name = ("diff_dst", "diff_src") if is_backward else ("src", "dst")
    source, target = descs[source_name], descs[target_name]
    last = target.ndim - 1
    require(source.dims[last] * target.dims[last] > 1, "the last dim has size 1; needs lines of several elements")
    for name in op.descs:
        desc = descs[name]
        is_along_lines = not desc.is_blocked and (inner_dim(desc) == last or desc.dims[last] == 1)
        require(is_along_lines, f"{name} is {desc}; needs its last dim innermost, as in abx")

    *outer_axes, axis = resampled_axes(op, source, target)
    ratio = ceil_div(axis.sources, axis.targets)
    require(ratio <= MAX_RATIO, f"{source_name}'s lines are {ratio} times as long; needs at most {MAX_RATIO}")

    kernel = LineKernel(
        Tensor(source_name, source),
        Epilogue.of(descs, attr, target_name),
        tuple(outer for outer in outer_axes if outer.inputs != outer.outputs),
        axis,
        _widest(axis.targets, device),
        _widest(axis.sources, device),
    )
    lines = kernel.most_lines
    require(lines <= MAX_LINES, f"a line of {target_name} sums {lines} lines; needs at most {MAX_LINES}")
    yield Plan(descs, with_affinity(kernel.launch(device), device=device))


def resampled_axes(op: Resampling, source: MemoryDesc, target: MemoryDesc) -> list[ResampledAxis]:
    is_backward = not isinstance(op, ResamplingForward)
    image, resampled = (target, source) if is_backward else (source, target)
    axes = []
    for dim in range(2, target.ndim):
        inputs, outputs = image.dims[dim], resampled.dims[dim]
        axes.append(ResampledAxis(dim, inputs, outputs, op.algorithm == "linear" and inputs != outputs, is_backward))
    return axes


def _widest(size: int, device: Device) -> int:
    return min(device.lanes, power_of_two_within(size))
