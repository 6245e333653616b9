"""Direct convolution in all three directions, on the CPU's GEMM core.

N is always a group's channels, so that they lie along the vector lanes. For backward weights that takes the transpose
of the usual lowering. With one or two channels in a group a tile would be nearly empty, and the direct vector kernel
runs instead. A padded image is usually first copied with its zeros, so that the micro-kernel can read it in place.

The batch is a launch argument whether it varies or not, so every batch of a convolution runs the same programs.
varying_cpu.py does the same for an image whose size varies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_cpu import blocking
from primlib.cl.cores.gemm_cpu.axes import in_order_of_a, loops
from primlib.cl.cores.gemm_cpu.blocking import BlockingChoice, MicroTile
from primlib.cl.cores.gemm_cpu.direct_vector import direct_vector_launches
from primlib.cl.cores.gemm_cpu.gemm import CpuGemm, distinct_plans, fixed_row_offsets, plan_gemm
from primlib.cl.cores.gemm_cpu.instructions import choose_arithmetic, require_vectors, spare_registers, with_lanes_of
from primlib.cl.cores.gemm_cpu.prefetch import FEW_ROWS
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.conv import lowering, varying_cpu
from primlib.cl.ops.conv.padded_cpu import PaddedCopy, plan_padded_copy
from primlib.cl.ops.conv.resizing import signal_formulas
from primlib.cl.ops.conv.support import (
    channels_last_if_open,
    has_channels_last,
    has_varying_image,
    image_names,
    require_direct,
    varying_dims,
    with_varying_batch,
)
from primlib.cl.ops.conv.unreached import unreached_launches
from primlib.cl.outline import outline_without
from primlib.cl.plan import Launch, Plan
from primlib.dtypes import DTYPES
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require_elements, resolve_layouts, with_varying_dims
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.tags import format_tag

EXACT_TERMS = 256  # products of two bytes that an f32 sums exactly
LINE_TILE_ROWS = range(7, 17)  # the heights that a tile of one vector may take in order to divide a line of pixels


@implementation("cl:conv:direct_cpu", takes=("semiring", "f64"))
def direct_cpu(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_direct(op, DTYPES)
    require_elements(op)
    arithmetic = choose_arithmetic(op, attr, device, *_operand_names(op))
    device = with_lanes_of(arithmetic, device)
    is_dequantized = _is_dequantized(op, attr)
    is_depthwise = _is_depthwise(op, attr, arithmetic)
    if arithmetic.dot and (is_depthwise or isinstance(op, ConvBackwardWeights)):
        arithmetic = replace(arithmetic, accumulator="float", dot=None)
    descs = _choose_layouts(op, attr, device, is_depthwise)

    is_keyed = op.has_varying_dims
    named = op.with_descs(with_varying_dims(op, attr, descs))  # it keeps the formulas of its dims
    op = _with_launch_arguments(op, descs)
    padded = None
    if not is_dequantized:
        padded = _choose_padded_copy(op, attr, device, arithmetic, is_depthwise)
    contractions = [
        replace(own, arithmetic=arithmetic) for own in _lower(op, descs, attr, device, padded, is_depthwise)
    ]
    scratch = padded.copy.scratch_end if padded else 0

    before: list[Launch] = [padded.launch(device)] if padded else []
    after: list[Launch] = []
    if isinstance(op, ConvBackwardData):
        before += unreached_launches(op, contractions[0].epilogue, device, device.lanes)
    if isinstance(op, ConvBackwardWeights) and op.diff_bias:
        bias = lowering.with_varying_pixels(lowering.backward_bias(op, op.descs, attr), op)
        after += direct_vector_launches(replace(bias, arithmetic=arithmetic), device, scratch)

    if has_varying_image(op):
        for label, launches in varying_cpu.kernels(contractions, device, is_depthwise):
            formulas = None if is_depthwise else signal_formulas(named, attr, padded, (*before, *launches))
            yield Plan(descs, (*before, *launches), label, formulas=formulas)
        return
    if is_depthwise:
        kernels = [launch for own in contractions for launch in direct_vector_launches(own, device, scratch)]
        yield Plan(descs, (*before, *kernels, *after), "depthwise")
        return

    def plan(choice: BlockingChoice) -> list[CpuGemm]:
        return [_plan_gemm(contraction, device, choice, scratch) for contraction in contractions]

    # Backward weights packs its rows again for each block of columns, so it prefers wide blocks.
    for gemms in distinct_plans(plan, first=[blocking.WIDE] if isinstance(op, ConvBackwardWeights) else []):
        kernels = [launch for gemm in gemms for launch in _launches(gemm, is_keyed)]
        yield Plan(descs, (*before, *kernels, *after), gemms[0].label)


def _operand_names(op: ConvOp) -> tuple[str, str]:
    """The arguments that are A and B: the image that the window moves over, and what it is multiplied by."""
    if isinstance(op, ConvBackwardData):
        return "diff_dst", "weights"
    if isinstance(op, ConvBackwardWeights):
        return "src", "diff_dst"
    return "src", "weights"


def _columns(op: ConvOp) -> int:
    """N, the channels of a group that lie along the lanes."""
    return op.group_inputs if isinstance(op, ConvBackwardData) else op.group_outputs


def _is_dequantized(op: ConvOp, attr: Attr) -> bool:
    """Whether an operand has zero points, or scales that must be applied as it is loaded."""
    descs = resolve_layouts(op, attr)
    return any(Dequantization.of(op, descs, attr, name).tensors for name in _operand_names(op))


def _is_depthwise(op: ConvOp, attr: Attr, arithmetic: Arithmetic) -> bool:
    """Whether the direct vector kernel runs. It sums floats, so it takes only integer sums that those hold exactly."""
    terms = math.prod(op.descs[op.roles[1]].dims) // (op.groups * _columns(op))
    zero_points = {name: attr.zero_points[name] for name in _operand_names(op) if name in attr.zero_points}
    are_terms_bytes = all(quant.dtype == op.descs[name].dtype for name, quant in zero_points.items())
    if arithmetic.is_integer and (terms > EXACT_TERMS or not are_terms_bytes):
        return False
    return _columns(op) == 1 or (op.group_inputs == 1 and op.group_outputs == 2)


def _choose_layouts(op: ConvOp, attr: Attr, device: Device, is_depthwise: bool) -> Descs:
    """Images that are left open become channels last. Weights become panels, in the order in which A is read."""
    images = channels_last_if_open(op)
    weights = op.roles[1]
    group_dims = [0] if op.has_group_dim else []
    output_dim, input_dim, *tap_dims = range(len(group_dims), op.descs[weights].ndim)
    if is_depthwise and op.groups > 1:
        groups_innermost = format_tag((*tap_dims, input_dim, output_dim, *group_dims), ())
        return resolve_layouts(op, attr, **images, **{weights: groups_innermost})

    column_dim, summed_dim = (input_dim, output_dim) if isinstance(op, ConvBackwardData) else (output_dim, input_dim)
    a = resolve_layouts(op, attr, **images)[_operand_names(op)[0]]
    k_dims = [*tap_dims, summed_dim] if inner_dim(a) == 1 or has_varying_image(op) else [summed_dim, *tap_dims]
    panel = blocking.choose_tile(device, 1, _columns(op)).nr
    if column_dim == 0 and op.groups > 1 and _columns(op) % panel:
        panel = _columns(op)  # or a panel would straddle two groups
    panels = format_tag((*group_dims, column_dim, *k_dims), ((column_dim, panel),))
    return resolve_layouts(op, attr, **images, **{weights: panels})


def _with_launch_arguments(op: ConvOp, descs: Descs) -> ConvOp:
    """The op in its layouts. With a fixed image, its batch is varying if that leaves the strides constant."""
    if has_varying_image(op):
        return op.with_descs(descs).with_varying(dict.fromkeys(image_names(op), varying_dims(op)))
    return with_varying_batch(op, descs)


def _choose_padded_copy(
    op: ConvOp, attr: Attr, device: Device, arithmetic: Arithmetic, is_depthwise: bool
) -> PaddedCopy | None:
    """The copy of the image that is A with its padding written out, if that is allowed and pays."""
    name = _operand_names(op)[0]
    image = op.descs[name]
    if arithmetic.semiring:
        return None  # a 0 would count as a term
    if name in attr.scales and attr.scales[name].mask >> 2:
        return None  # the scales follow the pixels, of which the copy has more
    # A vector of channels lies wholly in or out of bounds, so one test serves it. Only the micro-kernel, which reads
    # floats in place, then gains from a copy.
    channels = image.dims[1] if is_depthwise else image.dims[1] // op.groups
    if has_channels_last(image) and channels >= 16 and (is_depthwise or arithmetic.dot):
        return None
    # The micro-kernel cannot step from plane to plane by a varying stride, so the copy also puts the channels last.
    is_planar = image.dims[1] > 1 and not has_channels_last(image)
    transposes = has_varying_image(op) and is_planar and not is_depthwise
    return plan_padded_copy(op, name, image.dtype if arithmetic.dot else arithmetic.float_dtype, device, transposes)


def _lower(
    op: ConvOp, descs: Descs, attr: Attr, device: Device, padded: PaddedCopy | None, is_depthwise: bool
) -> list[Contraction]:
    """The op's contractions, in which A is the image or its padded copy, and is read in the order of memory."""
    if padded:
        op = padded.restate(op)
    descs = {**descs, **op.descs}
    if has_varying_image(op):
        contractions = varying_cpu.lower(op, descs, attr, device, is_depthwise)
    elif isinstance(op, ConvBackwardWeights):
        contractions = [in_order_of_a(lowering.backward_weights(op, descs, attr).transposed(), "m")]
    elif isinstance(op, ConvBackwardData):
        contractions = [in_order_of_a(phase, "k") for phase in lowering.backward_data(op, descs, attr)]
    else:
        assert isinstance(op, ConvForward)
        contractions = [in_order_of_a(lowering.forward(op, descs, attr), "k")]
    if padded:
        copy = replace(padded.copy, writes=False)
        contractions = [replace(own, a=replace(own.a, tensor=copy)) for own in contractions]
    if has_varying_image(op):
        return contractions
    contractions = [lowering.with_varying_pixels(own, op) for own in contractions]
    # The addresses of split-K's partial sums hold M, and so would put the batch into the source.
    return [replace(own, may_split=not own.varies("m")) for own in contractions]


def _plan_gemm(contraction: Contraction, device: Device, choice: BlockingChoice, scratch: int) -> CpuGemm:
    """The tile is chosen for the rows of one image, so that it is the same for every batch."""
    rows = contraction.unit("m")
    spare = spare_registers(contraction.arithmetic)
    tile = blocking.choose_tile(device, rows, contraction.n, spare=spare, repeats=contraction.varies("m"))
    line_tile = _tile_that_divides_a_line(contraction, tile, device)
    if line_tile and fixed_row_offsets(contraction, line_tile):
        gemm = plan_gemm(contraction, line_tile, device, choice, has_few_rows=rows < FEW_ROWS, scratch=scratch)
        if gemm.micro_kernel.row_offsets:
            return gemm
    return plan_gemm(contraction, tile, device, choice, has_few_rows=rows < FEW_ROWS, scratch=scratch)


def _launches(gemm: CpuGemm, is_keyed: bool) -> tuple[Launch, ...]:
    """The GEMM's launches. With `is_keyed`, its kernel is rendered only for the first batch."""
    kernel, *combine = gemm.launches
    if is_keyed:
        decisions = outline_without(gemm, "contraction", "threads", "combine")
        kernel = replace(kernel, source_key=(gemm.contraction.known, decisions))
    return (kernel, *combine)


def _tile_that_divides_a_line(contraction: Contraction, tile: MicroTile, device: Device) -> MicroTile | None:
    """A tall tile for few channels. If it lies within one line of pixels, its rows need only one pointer."""
    arithmetic = contraction.arithmetic
    if tile.vectors > 1 or arithmetic.semiring or arithmetic.dot or not contraction.varies("m"):
        return None
    nest = loops([contraction.a.offset], "m", contraction.unit("m"))
    if not nest:
        return None
    heights = [mr for mr in LINE_TILE_ROWS if nest[0].size % mr == 0 and mr <= device.vector_registers - 4]
    return MicroTile(max(heights), 1, tile.lanes) if heights else None
