"""Linear resampling on a CPU where few channels lie side by side, as in aBx16b or in NHWC with 24 channels.

The map kernel works out the taps of each pixel anew, which costs more than blending two or three vectors. This kernel
takes the two steps of lines_cpu.py, with its tables. But an element of its lines is a *run* of channels, which is a
block, or in NHWC all of them. So one weight serves all the lanes, and nothing is gathered.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.affinity import with_affinity
from primlib.cl.cores.threads.threads import stretches
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, power_of_two_within, var
from primlib.cl.ops.resampling.lines_cpu import MAX_LINES, MAX_UNROLLED_TAPS, TYPES, ResampledLines, resampled_axes
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.layout import MemoryDesc
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, require_types, resolve_layouts
from primlib.primitives.resampling import Resampling, ResamplingForward

MAX_RUN = 48  # channels; with more, the map kernel's work for each pixel no longer counts
MIN_RUN = 4
MAX_TAPS = 16  # along the line
BLENDED_ELEMENTS = 4096  # a chunk's piece of the source stays below about this many


class RunPiece(NamedTuple):
    """One vector of a run."""

    start: int
    width: int


class RunStore(NamedTuple):
    """How the runs that have the same number of channels are stored."""

    test: str  # the C test that `run` is one of them
    pieces: list[tuple[RunPiece, list[Index], list[Bound]]]  # with the coordinates, and the lanes outside the padding


@dataclass(frozen=True)
class PixelKernel(ResampledLines):
    """What pixels_cpu.cl.mako prints."""

    run: int

    @property
    def pieces(self) -> list[RunPiece]:
        """The fewest vectors that cover a run."""
        pieces = []
        start = 0
        while start < self.run:
            width = min(16, power_of_two_within(self.run - start))
            pieces.append(RunPiece(start, width))
            start += width
        return pieces

    @property
    def chunk(self) -> int:
        """The targets in a chunk."""
        sources_per_target = ceil_div(self.axis.sources, self.axis.targets)
        return min(self.axis.targets, BLENDED_ELEMENTS // self.run // sources_per_target)

    @property
    def blended_size(self) -> int:
        """The pixels that a chunk's taps can reach."""
        return ceil_div(self.chunk * self.axis.sources, self.axis.targets) + self.axis.taps + 1

    @property
    def unrolled_taps(self) -> int:
        return min(self.axis.taps, MAX_UNROLLED_TAPS)

    @property
    def line_sizes(self) -> list[int]:
        """The batch, the runs of a pixel, and the spatial dims but the last."""
        batch, channels, *image = self.epilogue.output.desc.dims
        return [batch, ceil_div(channels, self.run), *image[:-1]]

    @property
    def line_start(self) -> Index:
        """Where the source's line starts that lies at the variables `source<dim>` along the outer axes."""
        coordinates = [*self.line_coordinates, Index()]
        coordinates[1] *= self.run
        for axis in self.outer_axes:
            coordinates[axis.dim] = var(f"source{axis.dim}")
        return self.source.at(coordinates)

    def source_offset(self, piece: RunPiece) -> Index:
        """The source's vector at the position `at` of the line that begins at `start`."""
        return var("start") + var("at") * self.source.stride(self.axis.dim) + piece.start + lanes(piece.width)

    @property
    def stores(self) -> Iterator[RunStore]:
        """The stores of the target's pixel at `x`: in a whole run, and in one that ends in padding."""
        image, _, *outer = self.line_coordinates
        for test, first, size in stretches("run", self.epilogue.output.desc.dims[1], self.run):
            pieces = []
            for piece in self.pieces:
                coordinates = [image, first + piece.start + lanes(piece.width), *outer, var("x")]
                bounds = [Bound(lanes(piece.width), size)] if size < self.run else []
                pieces.append((piece, coordinates, bounds))
            yield RunStore(test, pieces)

    def launch(self, device: Device) -> Launch:
        lines = math.prod(self.line_sizes)
        tensors = (self.source, *self.epilogue.tensors)
        grid = (min(lines, device.compute_units),)
        return Launch("ops/resampling/pixels_cpu.cl.mako", self, tensors, grid, (1,), {"lines": lines}, wide=True)


@implementation("cl:resampling:pixels_cpu", takes=("f64",))
def pixels_cpu(op: Resampling, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    require(op.algorithm == "linear", f"algorithm is {op.algorithm}; needs linear")
    require(not op.has_varying_dims, "a dim varies; needs fixed sizes")
    require_elements(op)
    require_types(op, TYPES)
    descs = resolve_layouts(op, attr)
    is_backward = not isinstance(op, ResamplingForward)
    source_name, target_name = ("diff_dst", "diff_src") if is_backward else ("src", "dst")
    source, target = descs[source_name], descs[target_name]
    run = _run(target)
    is_alike = _run(source) == run and source.blocks == target.blocks
    require(run and is_alike, f"the layouts are {source} and {target}; needs both axb, or both aBx8b or aBx16b")
    require(MIN_RUN <= run <= MAX_RUN, f"{run} channels lie side by side; needs {MIN_RUN} to {MAX_RUN}")

    *outer_axes, axis = resampled_axes(op, source, target)
    require(axis.taps <= MAX_TAPS, f"a pixel of {target_name} has {axis.taps} taps in a line; needs at most {MAX_TAPS}")
    is_dense = axis.sources <= axis.taps * axis.targets
    require(is_dense, f"a line shrinks from {axis.sources} to {axis.targets}; needs taps that reach all of it")

    epilogue = Epilogue.of(descs, attr, target_name)
    epilogue = replace(epilogue, output=replace(epilogue.output, fills_padding=True))
    changing_axes = tuple(outer for outer in outer_axes if outer.inputs != outer.outputs)
    kernel = PixelKernel(Tensor(source_name, source), epilogue, changing_axes, axis, run)
    lines = kernel.most_lines
    require(lines <= MAX_LINES, f"a line of {target_name} sums {lines} lines; needs at most {MAX_LINES}")
    yield Plan(descs, with_affinity(kernel.launch(device), device=device))


def _run(desc: MemoryDesc) -> int:
    """How many channels lie side by side, or 0 in a layout that this kernel does not take."""
    if desc.dims[1] == 1:
        return 0
    if desc.blocks:
        return desc.block_size(1) if desc.blocks in (((1, 8),), ((1, 16),)) else 0
    return desc.dims[1] if desc.block_strides[1] == 1 else 0
