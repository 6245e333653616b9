"""Convolution as contractions over its tensors where they lie, which is known as implicit GEMM.

    direction         M                     N                         K
    forward           output pixels         output channels           taps and input channels
    backward data     input pixels          input channels            taps and output channels
    backward weights  output channels       taps and input channels   output pixels

The pixels are those of all images, the channels are those of one group, and each group is one GEMM of the batch.

If the op's batch varies, so does the axis of the pixels, in units of one image, and the addresses leave the batch out.
So it is with the size of the image, except for backward weights. pixels.py has the ways to number the pixels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.buckets import IMAGES, KnownSize, varying_axes
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand, Sizes
from primlib.cl.cores.stencil.taps import may_reach_padding
from primlib.cl.index import Bound, Index, argument, ceil_div, unravel
from primlib.cl.ops.conv.pixels import Numbering, Pixels, all_images
from primlib.cl.ops.conv.support import has_varying_batch, image_names, with_varying_sizes
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.primitives.window import Axis

MAX_PHASES = 16  # each is a launch, and for a fixed image a program of its own


def forward(
    op: ConvForward, descs: Descs, attr: Attr, numbering: Numbering = all_images, channels_last: bool = False
) -> Contraction:
    """K follows the weights through memory, unless it is to have the channels innermost, with `channels_last`."""
    descs = with_varying_sizes(op, descs, attr)
    pixels = numbering(Tensor("dst", descs["dst"]), op.groups, _image_size("dst", descs))
    group, image, outputs = pixels.group, pixels.image, pixels.positions
    terms = [op.group_inputs, *(axis.kernel for axis in op.axes)]
    channel, *taps = _unravel_filter(K, terms, descs["weights"], _input_channel_dim(op), channels_last)
    inputs, bounds = input_positions(op, outputs, taps, _image_size("src", descs))
    src = Operand.factor(op, descs, attr, "src", [image, group * op.group_inputs + channel, *inputs], bounds)
    weights = Operand.factor(op, descs, attr, "weights", op.weights_coordinates(group, N, channel, taps))
    sizes = Sizes(pixels.batches, pixels.m, op.group_outputs, math.prod(terms))
    coordinates = (image, group * op.group_outputs + N, *outputs)
    return _varying_with(pixels, Contraction.of(op, descs, attr, sizes, src, weights, coordinates))


def backward_weights(op: ConvBackwardWeights, descs: Descs, attr: Attr) -> Contraction:
    descs = with_varying_sizes(op, descs, attr)
    image_size = [axis.output for axis in op.axes]
    terms = [op.group_inputs, *(axis.kernel for axis in op.axes)]
    image, *outputs = _unravel_pixels(K, op, descs, image_size)
    channel, *taps = _unravel_filter(N, terms, descs["diff_weights"], _input_channel_dim(op))
    inputs, bounds = input_positions(op, outputs, taps)
    group = _group(op)
    diff_dst = Operand.factor(op, descs, attr, "diff_dst", [image, group * op.group_outputs + M, *outputs])
    src = Operand.factor(op, descs, attr, "src", [image, group * op.group_inputs + channel, *inputs], bounds)
    sizes = Sizes(op.groups, op.group_outputs, math.prod(terms), op.batch * math.prod(image_size))
    coordinates = tuple(op.weights_coordinates(group, M, channel, taps))
    epilogue = Epilogue.of(descs, attr, "diff_weights")
    return _varying_with_op(Contraction(*sizes, diff_dst, src, epilogue, coordinates), op)


def backward_bias(op: ConvBackwardWeights, descs: Descs, attr: Attr) -> Contraction:
    """diff_bias as a row of ones times diff_dst."""
    descs = with_varying_sizes(op, descs, attr)
    image_size = [axis.output for axis in op.axes]
    image, *outputs = _unravel_pixels(K, op, descs, image_size)
    diff_dst = Operand.factor(op, descs, attr, "diff_dst", [image, N, *outputs])
    sizes = Sizes(1, 1, op.diff_dst.dims[1], op.batch * math.prod(image_size))
    epilogue = Epilogue.of(descs, attr, "diff_bias")
    return _varying_with_op(Contraction(*sizes, Operand(None), diff_dst, epilogue, (N,)), op)


@dataclass(frozen=True)
class Phase:
    """The inputs of an axis that are equal to `residue` modulo its stride. The same taps reach all of them.

    With a stride of 2, three taps and no padding, taps 0 and 2 reach the even inputs, and tap 1 the odd ones.
    """

    axis: Axis
    residue: int
    taps: range

    @property
    def size(self) -> int:
        """How many inputs the phase has."""
        return ceil_div(self.axis.input - self.residue, self.axis.stride)

    @property
    def first_output(self) -> int:
        """The output that the phase's first tap links to its first input. Each later input has the next output."""
        first: int = (self.residue - self.axis.source(0, self.taps.start)) // self.axis.stride
        return first

    @property
    def output_step(self) -> int:
        """How much lower the output is for each later tap."""
        return self.taps.step * self.axis.dilation // self.axis.stride

    @property
    def reach(self) -> tuple[int, int]:
        """The lowest and the highest output that the phase reads. Either may lie outside diff_dst."""
        return self.first_output - (len(self.taps) - 1) * self.output_step, self.first_output + self.size - 1

    @property
    def reads_padding(self) -> bool:
        lowest, highest = self.reach
        return lowest < 0 or highest >= self.axis.output


class KnownPhase(NamedTuple):
    """What a kernel knows of a `Phase`."""

    size: Index | int
    residue: Index | int
    first_tap: Index | int
    first_output: Index | int
    reads_padding: bool


def _known_phase(phase: Phase, dim: int, descs: Descs) -> KnownPhase:
    """Along a varying axis it is all launch arguments, so that phases with as many taps share a program."""
    if dim not in descs["diff_src"].varying:
        return KnownPhase(phase.size, phase.residue, phase.taps.start, phase.first_output, phase.reads_padding)
    lift = phase.axis.extent  # an argument cannot be negative
    return KnownPhase(
        argument(f"phase_size{dim}", phase.size),
        argument(f"residue{dim}", phase.residue),
        argument(f"first_tap{dim}", phase.taps.start),
        argument(f"first_output{dim}", phase.first_output + lift) - lift,
        any(other.reads_padding for other in phases(phase.axis)),
    )


def phases(axis: Axis) -> list[Phase]:
    """The phases of an axis that have an input and a tap."""
    period = axis.stride // math.gcd(axis.stride, axis.dilation)
    found = []
    for first_tap in range(min(period, axis.kernel)):
        residue = axis.source(0, first_tap) % axis.stride
        if residue < axis.input:
            found.append(Phase(axis, residue, range(first_tap, axis.kernel, period)))
    return found


def backward_data(
    op: ConvBackwardData, descs: Descs, attr: Attr, numbering: Numbering = all_images, channels_last: bool = False
) -> list[Contraction]:
    """One dense convolution for each combination of phases, so that strides cost no products with zero."""
    by_axis = [phases(axis) for axis in op.axes]
    count = math.prod(map(len, by_axis))
    require(0 < count <= MAX_PHASES, f"strides {op.strides} split the kernel into {count}; needs 1 to {MAX_PHASES}")
    descs = with_varying_sizes(op, descs, attr)
    combinations = itertools.product(*by_axis)
    return [_phase_contraction(op, descs, attr, own, numbering, channels_last) for own in combinations]


def _phase_contraction(
    op: ConvBackwardData,
    descs: Descs,
    attr: Attr,
    combination: Sequence[Phase],
    numbering: Numbering,
    channels_last: bool,
) -> Contraction:
    output_size = _image_size("diff_dst", descs)
    known = [_known_phase(phase, dim, descs) for dim, phase in enumerate(combination, 2)]
    image_size = [phase.size for phase in known]
    pixels = numbering(Tensor("diff_src", descs["diff_src"]), op.groups, image_size)
    group, image, positions = pixels.group, pixels.image, pixels.positions
    terms = [op.group_outputs, *(len(phase.taps) for phase in combination)]
    channel, *tap_numbers = _unravel_filter(K, terms, descs["weights"], _input_channel_dim(op) - 1, channels_last)
    inputs, outputs, taps, bounds = [], [], [], []
    for phase, own, position, tap_number, size in zip(combination, known, positions, tap_numbers, output_size):
        output = own.first_output + position - tap_number * phase.output_step
        inputs.append(position * phase.axis.stride + own.residue)
        outputs.append(output)
        taps.append(tap_number * phase.taps.step + own.first_tap)
        if own.reads_padding:
            bounds.append(Bound(output, size))
    diff_dst_at = [image, group * op.group_outputs + channel, *outputs]
    diff_dst = Operand.factor(op, descs, attr, "diff_dst", diff_dst_at, bounds)
    weights = Operand.factor(op, descs, attr, "weights", op.weights_coordinates(group, channel, N, taps))
    sizes = Sizes(pixels.batches, pixels.m, op.group_inputs, math.prod(terms))
    coordinates = (image, group * op.group_inputs + N, *inputs)
    return _varying_with(pixels, Contraction.of(op, descs, attr, sizes, diff_dst, weights, coordinates))


def input_positions(
    op: ConvOp, outputs: Sequence[Index], taps: Sequence[Index], sizes: Sequence[Index | int] = ()
) -> tuple[list[Index], tuple[Bound, ...]]:
    """The pixel of src that `taps` read for the pixel `outputs`, and the bounds that keep it out of the padding.

    `sizes` are those of src's image, if any of them is a launch argument.
    """
    inputs = [axis.source(output, tap) for axis, output, tap in zip(op.axes, outputs, taps)]
    bounds = []
    for axis, position, size in zip(op.axes, inputs, sizes or [axis.input for axis in op.axes]):
        if may_reach_padding(axis, size):
            bounds.append(Bound(position, size))
    return inputs, tuple(bounds)


def with_varying_pixels(contraction: Contraction, op: ConvOp) -> Contraction:
    """One of the op's contractions, with the axis that holds the pixels of all images varying in units of one image."""
    axis = "k" if isinstance(op, ConvBackwardWeights) else "m"
    batch = IMAGES.of(op.descs[op.roles[0]].with_varying([0]), 0)
    pixels = contraction.size(axis) // op.batch
    # Split-K takes scratch for each output, and only the small bucket bounds the number of output pixels.
    may_split = axis == "k" or op.batch <= IMAGES.limit
    return replace(contraction, varying=varying_axes(**{axis: [batch, KnownSize(pixels, pixels)]}), may_split=may_split)


def _varying_with_op(contraction: Contraction, op: ConvOp) -> Contraction:
    return with_varying_pixels(contraction, op) if has_varying_batch(op) else contraction


def _varying_with(pixels: Pixels, contraction: Contraction) -> Contraction:
    return replace(contraction, varying=pixels.varying, may_split=pixels.may_split)


def _image_size(name: str, descs: Descs) -> list[Index | int]:
    """The size of an argument along each spatial axis, as a kernel knows it."""
    image = Tensor(name, descs[name])
    return [image.size(dim) for dim in range(2, image.desc.ndim)]


def _unravel_pixels(number: Index, op: ConvOp, descs: Descs, image_size: Sequence[int]) -> list[Index]:
    """The image and the position in it of the pixel with this number."""
    name = image_names(op)[0]
    return unravel(number, [Tensor(name, descs[name]).size(0), *image_size])


def _unravel_filter(
    number: Index, sizes: Sequence[int], weights: MemoryDesc, channel_dim: int, channels_last: bool = False
) -> list[Index]:
    """A channel and the taps, numbered with the channel innermost or else so that they follow the weights in memory."""
    if channels_last:
        *taps, channel = unravel(number, [*sizes[1:], sizes[0]])
        return [channel, *taps]
    dims = [channel_dim, *range(weights.ndim - len(sizes) + 1, weights.ndim)]
    strides = [_neighbour_distance(weights, dim) for dim in dims]
    outermost_first = sorted(range(len(sizes)), key=lambda place: -strides[place])
    digits = dict(zip(outermost_first, unravel(number, [sizes[place] for place in outermost_first])))
    return [digits[place] for place in range(len(sizes))]


def _neighbour_distance(desc: MemoryDesc, dim: int) -> int:
    """How far apart the first two elements along a dim lie, in any layout."""
    coordinates = [0] * desc.ndim
    coordinates[dim] = 1
    distance: int = desc.offset(coordinates)
    return distance


def _input_channel_dim(op: ConvOp) -> int:
    """The dim of the weights that holds the input channels. The output channels are the one before."""
    return 2 if op.has_group_dim else 1


def _group(op: ConvOp) -> Index:
    return BATCH if op.groups > 1 else Index()
