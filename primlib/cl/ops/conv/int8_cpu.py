"""Forward convolution of bytes on a CPU, by weights that lie in the panels which a dot-product instruction reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.contraction import BATCH, M, Operand
from primlib.cl.cores.gemm_cpu.axes import Loop
from primlib.cl.cores.gemm_cpu.int8 import WORD, PixelGrid, choose_int8_arithmetic, choose_int8_tile, plan_int8_gemm
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, unravel, var
from primlib.cl.ops.conv import lowering
from primlib.cl.ops.conv.support import channels_last_if_open, has_varying_image, require_direct, with_varying_batch
from primlib.cl.plan import Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_layouts, resolve_layouts
from primlib.primitives.conv import ConvForward
from primlib.tags import format_tag


@implementation("cl:conv:int8_cpu")
def int8_cpu(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    arithmetic = choose_int8_arithmetic(op, attr, device)
    require_direct(op, DTYPES)
    require(not has_varying_image(op), "the image's size is varying; needs a fixed one")
    pixels = math.prod(axis.output for axis in op.axes)
    tile = choose_int8_tile(device, arithmetic, pixels, op.group_outputs, repeats=True)
    straddles = op.groups > 1 and not op.has_group_dim and op.group_outputs % tile.nr
    require(not straddles, f"a group has {op.group_outputs} outputs; needs a multiple of {tile.nr}, or a dim of groups")

    group_dims = [0] if op.has_group_dim else []
    output_dim, input_dim, *tap_dims = range(len(group_dims), op.weights.ndim)
    blocks = (output_dim, tile.nr), (input_dim, WORD)
    panels = format_tag((*group_dims, output_dim, *tap_dims, input_dim), blocks)
    require_layouts(op, attr, weights=panels)
    descs = resolve_layouts(op, attr, **channels_last_if_open(op), weights=panels)

    op = with_varying_batch(op, descs)
    contraction = lowering.forward(op, descs | op.descs, attr, channels_last=True)
    contraction = replace(lowering.with_varying_pixels(contraction, op), arithmetic=arithmetic)
    gemm = plan_int8_gemm(contraction, _pixel_grid(op, contraction.a.tensors[0]), tile)
    yield Plan(descs, (gemm.launch(device),), gemm.label)


def _pixel_grid(op: ConvForward, src: Tensor) -> PixelGrid:
    """The padded image, as far as windows reach. An axis with a single tap has only the pixels that are read."""
    steps = [axis.stride if axis.kernel > 1 else 1 for axis in op.axes]
    sizes = [(axis.output - 1) * step + axis.extent for axis, step in zip(op.axes, steps)]
    image, *padded = *unravel(var("line"), [src.size(0), *sizes[:-1]]), var("x", sizes[-1])

    positions, bounds = [], []
    rows = [Loop(1, math.prod(sizes))]
    taps: list[Loop] = []
    for number, (axis, step, position) in enumerate(zip(op.axes, steps, padded)):
        positions.append(position * (axis.stride // step) - axis.before)
        if axis.before > 0 or axis.source(axis.output - 1, axis.kernel - 1) >= axis.input:
            bounds.append(Bound(positions[-1], axis.input))
        pitch = math.prod(sizes[number + 1 :])
        rows.insert(0, Loop(axis.output, step * pitch))
        if axis.kernel > 1:
            taps.insert(0, Loop(axis.kernel, axis.dilation * pitch))

    group = BATCH if op.groups > 1 else Index()
    offset = src.at([image, group * op.group_inputs + var("channel"), *positions])
    source = Operand(src, offset, tuple(bounds))
    return PixelGrid(source, op.group_inputs, sizes[-1], tuple(rows), tuple(taps), _line_bound(op))


def _line_bound(op: ConvForward) -> Bound | None:
    """The bound of the first spatial axis, if the window has several taps along it and there is padding before it."""
    axis, *others = op.axes
    if axis.kernel == 1 or axis.before <= 0:
        return None
    output = M // math.prod(other.output for other in others) % axis.output
    return Bound(axis.source(output, var("tap")), axis.input)
