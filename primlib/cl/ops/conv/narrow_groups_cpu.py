"""A forward convolution whose groups are no wider than a vector, as ResNeXt's are.

A GEMM for each group would fill only part of each register, or of each cache line. Here a vector holds whole groups.
With 4 channels in a group, input `i` reaches its group's outputs through a shuffle:

    for each line of the output, each strip of its pixels, and each vector of channels:
        for each tap but those along the line:
            for each pixel x of src that the strip reads, and each i in range(4):
                a = x.s000044448888cccc, counted from i        # one shuffle serves all the taps along the line
                sums[pixel] += a * weights[tap, i], for each pixel and tap that read x
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.gemm_cpu.blocking import even_part
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.ops.conv.support import (
    channels_last_if_open,
    for_any_batch,
    has_channels_last,
    has_varying_image,
    require_direct,
)
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, resolve_layouts
from primlib.primitives.conv import ConvForward
from primlib.tags import format_tag

MAX_LINE_TAPS = 7  # they are written out
MAX_STRIP = 14  # pixels
TASKS_PER_CORE = 4


@dataclass(frozen=True)
class NarrowGroups:
    op: ConvForward
    src: Tensor
    weights: Tensor
    epilogue: Epilogue
    lanes: int
    strip: int  # pixels
    held_inputs: int  # of a group, whose weights for the taps along the line are in registers together

    @property
    def strips(self) -> int:
        return ceil_div(self.op.axes[-1].output, self.strip)

    @property
    def is_one_group(self) -> bool:
        """Whether a vector is one group, so that each input is broadcast from memory in place of a shuffle."""
        return self.op.group_inputs == self.lanes

    @property
    def vectors(self) -> int:
        return self.op.dst.dims[1] // self.lanes

    @property
    def outer_taps(self) -> int:
        return math.prod(axis.kernel for axis in self.op.axes[:-1])

    @cached_property
    def readers(self) -> dict[int, list[tuple[int, int]]]:
        """For each distance from a strip's first pixel of src, the pixels of the strip and the taps that read there."""
        axis = self.op.axes[-1]
        readers: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(self.strip):
            for tap in range(axis.kernel):
                readers.setdefault(pixel * axis.stride + tap * axis.dilation, []).append((pixel, tap))
        return readers

    @property
    def line(self) -> list[Index]:
        """The image and the other coordinates of the output's `line`. They do not depend on the batch."""
        return unravel(var("line"), [2, *(axis.output for axis in self.op.axes[:-1])])

    @property
    def source_line(self) -> list[Index]:
        """Where the current outer tap reads src, along every axis but the last."""
        return [axis.source(output, tap) for axis, output, tap in zip(self.op.axes, self.line[1:], self._taps)]

    @property
    def line_bounds(self) -> list[Bound]:
        return [Bound(position, axis.input) for position, axis in zip(self.source_line, self.op.axes)]

    def source(self, distance: int) -> tuple[Index, list[Bound]]:
        """The offset of a vector of src, and its bound along the line."""
        axis = self.op.axes[-1]
        position = axis.source(self._first_pixel, 0) + distance
        return self.src.at([self.line[0], self._channels, *self.source_line, position]), [Bound(position, axis.input)]

    def weight(self, input: int, tap: int) -> Index:
        group, output = unravel(self._channels, [self.op.groups, self.op.group_outputs])
        return self.weights.at(self.op.weights_coordinates(group, output, input, [*self._taps, tap]))

    def output(self, pixel: int) -> tuple[list[Index], list[Bound]]:
        """The coordinates of a vector of sums, and its bound along the line."""
        image, *rows = self.line
        position = self._first_pixel + pixel
        return [image, self._channels, *rows, position], [Bound(position, self.op.axes[-1].output)]

    def shuffle(self, input: int) -> str:
        """The swizzle that gives each lane this input of its group."""
        width = self.op.group_inputs
        return "s" + "".join(f"{lane - lane % width + input:x}" for lane in range(self.lanes))

    @property
    def _taps(self) -> list[Index]:
        sizes = [axis.kernel for axis in self.op.axes[:-1]]
        return unravel(var("outer_tap", self.outer_taps), sizes) if sizes else []

    @property
    def _first_pixel(self) -> Index:
        return var("strip", self.strips) * self.strip

    @property
    def _channels(self) -> Index:
        return var("vector", self.vectors) * self.lanes + lanes(self.lanes)


@implementation("cl:conv:narrow_groups_cpu")
def narrow_groups_cpu(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_direct(op, ("f32",))
    _require_narrow_groups(op, device)
    weights_layout = _weights_layout(op, device.lanes)
    descs = resolve_layouts(op, attr, **channels_last_if_open(op), weights=weights_layout)
    for name in "src", "dst":
        is_plain = has_channels_last(descs[name]) and not descs[name].is_blocked
        require(is_plain, f"{name} is {descs[name]}; needs its channels last")
    wanted = op.weights.with_layout(weights_layout)
    require(descs["weights"] == wanted, f"weights is {descs['weights']}; needs the layout any")
    own = descs | {name: for_any_batch(descs[name]) for name in ("src", "dst")}
    epilogue = Epilogue.of(own, attr, op=op)
    src, weights = Tensor("src", own["src"]), Tensor("weights", own["weights"])

    line = op.axes[-1]
    strip = even_part(line.output, min(MAX_STRIP, device.vector_registers // 2 - 1))
    held_inputs = even_part(op.group_inputs, max(1, (device.vector_registers - strip - 2) // line.kernel))
    kernel = NarrowGroups(op.fixed(), src, weights, epilogue, device.lanes, strip, held_inputs)
    parts = op.batch * math.prod(axis.output for axis in op.axes[:-1]) * kernel.strips
    grid = (min(parts, TASKS_PER_CORE * device.compute_units),)
    tensors = src, weights, *epilogue.tensors
    launch = Launch("ops/conv/narrow_groups_cpu.cl.mako", kernel, tensors, grid, (1,), {"parts": parts}, wide=True)
    yield Plan(descs, (launch,), f"{strip}x{device.lanes}")


def _require_narrow_groups(op: ConvForward, device: Device) -> None:
    require_elements(op)
    width, channels = op.group_inputs, op.src.dims[1]
    is_narrow = op.groups > 1 and 1 < width == op.group_outputs <= device.lanes and device.lanes % width == 0
    rule = f"needs several groups, as many outputs as inputs, and whole groups in {device.lanes} lanes"
    require(is_narrow, f"groups is {op.groups}, with {width} inputs and {op.group_outputs} outputs; {rule}")
    require(channels % device.lanes == 0, f"src has {channels} channels; needs a multiple of {device.lanes}")
    require(not has_varying_image(op), "the image's size varies; needs a fixed one")
    taps = op.axes[-1].kernel
    require(taps <= MAX_LINE_TAPS, f"the kernel is {taps} wide; needs at most {MAX_LINE_TAPS}")


def _weights_layout(op: ConvForward, width: int) -> str:
    """The layout with a vector of output channels for each tap and input of a group."""
    ndim = op.weights.ndim
    if op.has_group_dim:
        return format_tag((0, *range(3, ndim), 2, 1), ((0, width // op.group_outputs), (1, op.group_outputs)))
    return format_tag((0, *range(2, ndim), 1), ((0, width),))
