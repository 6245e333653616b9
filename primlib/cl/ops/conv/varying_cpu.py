"""What direct_cpu.py does differently if the image's size varies. One set of programs then serves every size."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from primlib.attr import Attr
from primlib.cl.cores.contraction import Contraction, M
from primlib.cl.cores.gemm_cpu.blocking import MANY_ROWS, choose_tile
from primlib.cl.cores.gemm_cpu.direct_vector import direct_vector_launches
from primlib.cl.cores.gemm_cpu.instructions import spare_registers
from primlib.cl.cores.gemm_cpu.varying import varying_plans
from primlib.cl.cores.threads.loops import are_one_run
from primlib.cl.device import Device
from primlib.cl.index import Index
from primlib.cl.ops.conv import lowering, pixels
from primlib.cl.ops.conv.support import has_channels_last
from primlib.cl.plan import Launch
from primlib.op import Descs
from primlib.post_ops import PostSum
from primlib.primitives.conv import ConvBackwardData, ConvForward, ConvOp

STRIP = 8  # pixels that the direct vector kernel computes together, if its vectors lie along the channels


def lower(op: ConvOp, descs: Descs, attr: Attr, device: Device, is_depthwise: bool) -> list[Contraction]:
    """The op's contractions. Their K has the channels innermost, as an image that a GEMM reads does."""
    numbering: pixels.Numbering = pixels.one_image
    if is_depthwise:
        numbering = partial(pixels.in_strips, length=_strip_length(op, attr, device))
    if isinstance(op, ConvBackwardData):
        return lowering.backward_data(op, descs, attr, numbering, channels_last=True)
    assert isinstance(op, ConvForward)
    contraction = lowering.forward(op, descs, attr, numbering, channels_last=True)
    return [contraction if is_depthwise else _with_flat_output(contraction)]


def kernels(
    contractions: Sequence[Contraction], device: Device, is_depthwise: bool
) -> Iterator[tuple[str, Sequence[Launch]]]:
    """The label and the launches of each way to compute the contractions, the best first."""
    if is_depthwise:
        yield "depthwise", [launch for own in contractions for launch in direct_vector_launches(own, device)]
        return
    tile = choose_tile(device, MANY_ROWS, contractions[0].n, spare=spare_registers(contractions[0].arithmetic))
    yield from varying_plans(contractions, tile, device)


def _strip_length(op: ConvOp, attr: Attr, device: Device) -> int:
    if any(isinstance(post_op, PostSum) for post_op in attr.post_ops):
        return 1  # where strips overlap, the old output would be added twice
    return STRIP if has_channels_last(op.descs[op.outputs[0].name]) else device.lanes


def _with_flat_output(contraction: Contraction) -> Contraction:
    """The contraction with the row's number as the output's last coordinate, if its lines follow one another."""
    output = contraction.epilogue.output.desc
    outer_dims = range(2, output.ndim - 1)
    if not all(are_one_run(own, output, dim, dim + 1) for own in contraction.epilogue.tensors for dim in outer_dims):
        return contraction
    image, channel, *_ = contraction.coordinates
    return replace(contraction, coordinates=(image, channel, *(Index() for _ in outer_dims), M))
