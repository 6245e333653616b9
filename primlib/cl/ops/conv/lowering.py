"""Convolution as contractions over its tensors where they lie (implicit GEMM). Each group is one of their batch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand, Sizes, unravel_like
from primlib.cl.index import Bound, Index, ceil_div, unravel
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.primitives.window import Axis

MAX_PHASES = 16  # each is a program of its own
SMALL_BATCH, LARGE_BATCH = 3, 33  # odd, so that they promise no whole tiles


def forward(op: ConvForward, descs: Descs, attr: Attr) -> Contraction:
    """Pixels by output channels, summed over taps and input channels."""
    pixels, terms = _pixels(op), _terms(op)
    image, *outputs = _unravel_pixels(op, pixels)
    channel, *taps = _unravel_filter(K, terms, descs["weights"], channel_dim=-1)
    src = _source(op, descs, attr, [image, channel, *outputs], taps)
    weights = Operand.factor(op, descs, attr, "weights", op.weights_coordinates(_group(op), N, channel, taps))
    coordinates = (image, _group(op) * op.group_outputs + N, *outputs)
    sizes = Sizes(op.groups, math.prod(pixels), op.group_outputs, math.prod(terms))
    return Contraction.of(op, descs, attr, sizes, src, weights, coordinates, *_typical(op, sizes))


def backward_weights(op: ConvBackwardWeights, descs: Descs, attr: Attr) -> Contraction:
    """Output channels by taps and input channels, summed over pixels."""
    pixels, terms = _pixels(op), _terms(op)
    image, *outputs = unravel(K, pixels)
    channel, *taps = _unravel_filter(N, terms, descs["diff_weights"], channel_dim=-1)
    diff_dst = Operand.of("diff_dst", descs["diff_dst"], [image, _group(op) * op.group_outputs + M, *outputs])
    src = _source(op, descs, attr, [image, channel, *outputs], taps)
    coordinates = tuple(op.weights_coordinates(_group(op), M, channel, taps))
    sizes = op.groups, op.group_outputs, math.prod(terms), math.prod(pixels)
    return Contraction(*sizes, diff_dst, src, Epilogue.of(descs, attr, "diff_weights"), coordinates)


def backward_bias(op: ConvBackwardWeights, descs: Descs, attr: Attr) -> Contraction:
    """A row of ones times diff_dst."""
    image, *outputs = unravel(K, _pixels(op))
    diff_dst = Operand.of("diff_dst", descs["diff_dst"], [image, N, *outputs])
    sizes = 1, 1, op.diff_dst.dims[1], math.prod(_pixels(op))
    return Contraction(*sizes, Operand(None), diff_dst, Epilogue.of(descs, attr, "diff_bias"), (N,))


@dataclass(frozen=True)
class Phase:
    """The inputs of an axis that are equal to `residue` modulo its stride. The same taps reach all of them."""

    axis: Axis
    residue: int
    taps: range

    @property
    def size(self) -> int:
        return ceil_div(self.axis.input - self.residue, self.axis.stride)

    def output(self, position: Index, tap: Index) -> Index:
        """The output that the phase's tap number `tap` links to its input number `position`."""
        axis = self.axis
        first = (self.residue - axis.source(0, self.taps.start)) // axis.stride
        return position + first - tap * (self.taps.step * axis.dilation // axis.stride)


def phases(axis: Axis) -> list[Phase]:
    """Those with an input and a tap."""
    period = axis.stride // math.gcd(axis.stride, axis.dilation)
    residues = {axis.source(0, tap) % axis.stride: tap for tap in range(min(period, axis.kernel))}
    return [Phase(axis, at, range(tap, axis.kernel, period)) for at, tap in residues.items() if at < axis.input]


def backward_data(op: ConvBackwardData, descs: Descs, attr: Attr) -> list[Contraction]:
    """One dense convolution for each combination of phases, so that strides cost no products with zero."""
    count = math.prod(len(phases(axis)) for axis in op.axes)
    require(0 < count <= MAX_PHASES, f"strides {op.strides} split the kernel into {count}; needs 1 to {MAX_PHASES}")
    return [_phase_product(op, descs, attr, parts) for parts in itertools.product(*map(phases, op.axes))]


def _phase_product(op: ConvBackwardData, descs: Descs, attr: Attr, parts: Sequence[Phase]) -> Contraction:
    pixels, terms = [op.batch, *(part.size for part in parts)], [op.group_outputs, *(len(part.taps) for part in parts)]
    image, *positions = _unravel_pixels(op, pixels)
    channel, *numbers = _unravel_filter(K, terms, descs["weights"], channel_dim=-2)
    inputs, outputs, taps, bounds = [], [], [], []
    for part, position, number in zip(parts, positions, numbers):
        inputs.append(position * part.axis.stride + part.residue)
        outputs.append(part.output(position, number))
        taps.append(number * part.taps.step + part.taps.start)
        lowest, highest = part.output(Index(), Index(len(part.taps) - 1)), part.output(Index(part.size - 1), Index())
        if lowest.constant < 0 or highest.constant >= part.axis.output:
            bounds.append(Bound(outputs[-1], part.axis.output))
    group = _group(op)
    diff_dst = Operand.factor(
        op, descs, attr, "diff_dst", [image, group * op.group_outputs + channel, *outputs], bounds
    )
    weights = Operand.factor(op, descs, attr, "weights", op.weights_coordinates(group, channel, N, taps))
    sizes = Sizes(op.groups, math.prod(pixels), op.group_inputs, math.prod(terms))
    coordinates = (image, group * op.group_inputs + N, *inputs)
    return Contraction.of(op, descs, attr, sizes, diff_dst, weights, coordinates, *_typical(op, sizes))


def _typical(op: ConvOp, sizes: Sizes) -> tuple[Sizes | None, bool]:
    """A run-time batch is small, and its sums may be split, or it is large."""
    is_small = op.batch <= SMALL_BATCH
    typical = sizes._replace(m=sizes.m // op.batch * (SMALL_BATCH if is_small else LARGE_BATCH))
    return typical if op.runtime else None, is_small


def _unravel_pixels(op: ConvOp, pixels: list[int]) -> list[Index]:
    return unravel(M, [max(2, op.batch), *pixels[1:]] if op.runtime else pixels)


def _group(op: ConvOp) -> Index:
    return BATCH if op.groups > 1 else Index()


def _pixels(op: ConvOp) -> list[int]:
    return [op.batch, *(axis.output for axis in op.axes)]


def _terms(op: ConvOp) -> list[int]:
    return [op.group_inputs, *(axis.kernel for axis in op.axes)]


def _unravel_filter(number: Index, sizes: list[int], weights: MemoryDesc, channel_dim: int) -> list[Index]:
    """A channel and the taps, in the weights' own order. `channel_dim` counts back from the first spatial dim."""
    spatial = weights.ndim - len(sizes) + 1
    dims = [spatial + channel_dim, *range(spatial, weights.ndim)]
    return unravel_like(
        number, sizes, [weights.offset([int(dim == own) for dim in range(weights.ndim)]) for own in dims]
    )


def _source(op: ConvOp, descs: Descs, attr: Attr, place: list[Index], taps: list[Index]) -> Operand:
    image, channel, *outputs = place
    inputs = [axis.source(output, tap) for axis, output, tap in zip(op.axes, outputs, taps)]
    bounds = [Bound(position, axis.input) for axis, position in zip(op.axes, inputs) if axis.is_padded]
    return Operand.factor(op, descs, attr, "src", [image, _group(op) * op.group_inputs + channel, *inputs], bounds)
