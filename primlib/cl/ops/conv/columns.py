"""Backward data as one GEMM into *columns*, which are then added up into the image. That is also known as col2im.

The columns hold what each pixel of diff_dst sends back through each tap into each channel:

    columns[image, channel, pixel, tap] = sum over oc of diff_dst[image, oc, pixel] * weights[oc, channel, tap]
    diff_src[image, channel, i] = sum of the columns of that image and channel whose pixel and tap land on i

So M is the pixels of diff_dst, N the channels and the taps, and K the output channels. It takes two programs whatever
the strides, where lowering.py takes one for each phase: 64 for strides of 8. The price is scratch as large as
diff_src times the number of windows that overlap, which is small where strides are large. If the windows tile the image
exactly, as the patches of a vision transformer do, there is nothing to add, and the GEMM can store diff_src itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand, Sizes, product_epilogue
from primlib.cl.cores.gemm_cpu import blocking
from primlib.cl.cores.gemm_cpu.axes import is_contiguous
from primlib.cl.cores.gemm_cpu.gemm import CpuGemm, distinct_plans, plan_gemm
from primlib.cl.cores.gemm_cpu.instructions import choose_arithmetic, require_vectors, spare_registers, with_lanes_of
from primlib.cl.cores.gemm_gpu.planner import Core
from primlib.cl.cores.gemm_gpu.variants import FACTOR_TYPES, fma_core, mma_core
from primlib.cl.cores.summation import Summation
from primlib.cl.cores.threads.walk import Walk, inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Index, unravel
from primlib.cl.ops.conv.add_columns_cpu import Covering, pixel_and_tap, plan_line_sums
from primlib.cl.ops.conv.lowering import MAX_PHASES, phases
from primlib.cl.ops.conv.support import channels_last_if_open, factors, require_direct
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import Declined, require, require_elements, resolve_layouts
from primlib.primitives.conv import ConvBackwardData
from primlib.tags import format_tag

LARGE_IMAGES = 2**15  # elements
FEW_CHANNELS = 4
MAX_OVERLAP = 4  # windows over one pixel, where the phases would do too


@implementation("cl:conv:columns_cpu", takes=("f64",))
def columns_cpu(op: ConvBackwardData, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_direct(op, DTYPES)
    if not _has_slow_phases_on_cpu(op, attr):
        _require_many_phases(op)
    arithmetic = choose_arithmetic(op, attr, device, "diff_dst", "weights")
    device = with_lanes_of(arithmetic, device)
    columns = Columns.of(op, attr, arithmetic)
    product = columns.into_image()
    adding: tuple[Launch, ...] = ()
    scratch = 0
    if not product or not is_contiguous(product.output.offset, "n", device.lanes):
        product = columns.into_scratch(device)
        lines = plan_line_sums(columns.op, columns.tensor, columns.epilogue, device)
        adding = (lines.launch(device) if lines else columns.summation().launch(device),)
        scratch = columns.tensor.scratch_end
    tile = blocking.choose_tile(device, product.m, product.n, spare=spare_registers(arithmetic))

    def plan(choice: blocking.BlockingChoice) -> list[CpuGemm]:
        return [plan_gemm(product, tile, device, choice, scratch=scratch)]

    for [gemm] in distinct_plans(plan):
        yield Plan(columns.descs, (*gemm.launches, *adding), gemm.label)


@implementation("cl:conv:columns_gpu")
def columns_gpu(op: ConvBackwardData, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require_direct(op, FACTOR_TYPES)
    _require_many_phases(op)
    arithmetic = Arithmetic.of(op, resolve_layouts(op, attr), attr, "diff_dst", "weights")
    columns = Columns.of(op, attr, arithmetic)
    product = columns.into_image()
    adding: tuple[Launch, ...] = ()
    if not product:
        # The parts of split-K would lie in the same scratch as the columns.
        product = replace(columns.into_scratch(device), may_split=False)
        adding = (columns.summation().launch(device),)
    for label, launches in _gpu_core(op, attr, device).choices(product):
        yield Plan(columns.descs, (*launches, *adding), label)


def _gpu_core(op: ConvBackwardData, attr: Attr, device: Device) -> Core:
    """The matrix units where they take the factors, and otherwise the multiply-adds."""
    if attr.quants:
        return fma_core(device)
    try:
        return mma_core(device, op, attr, *factors(op))
    except Declined:
        return fma_core(device)


def _has_slow_phases_on_cpu(op: ConvBackwardData, attr: Attr) -> bool:
    """Whether a large problem is better off with columns though its phases are few.

    A phase has the channels along its lanes. That wastes most of them if the channels are few, and in NCHW a stride
    makes it store them one by one.
    """
    if op.groups > 1 or op.has_varying_dims or op.diff_src.size < LARGE_IMAGES or len(phases(op.axes[-1])) < 2:
        return False
    overlap = math.prod(axis.kernel / axis.stride for axis in op.axes)
    image = resolve_layouts(op, attr, **channels_last_if_open(op))["diff_src"]
    is_awkward = op.group_inputs <= FEW_CHANNELS or inner_dim(image) != 1
    return is_awkward and overlap <= MAX_OVERLAP and not image.is_blocked


def _require_many_phases(op: ConvBackwardData) -> None:
    require_elements(op)
    count = math.prod(len(phases(axis)) for axis in op.axes)
    require(count > MAX_PHASES, f"strides {op.strides} make {count} phases; needs more than {MAX_PHASES} to gain")


@dataclass(frozen=True)
class Columns:
    """The columns of one problem. A pixel's channels and taps lie in the order of diff_src's own dims."""

    op: ConvBackwardData
    descs: Descs
    attr: Attr
    arithmetic: Arithmetic
    is_channels_last: bool

    @staticmethod
    def of(op: ConvBackwardData, attr: Attr, arithmetic: Arithmetic) -> Columns:
        """Images that are left open become channels last, and weights get the layout of a row-major B."""
        op = op.fixed()
        images = channels_last_if_open(op)
        is_channels_last = inner_dim(resolve_layouts(op, attr, **images)["diff_src"]) == 1
        channel_dim = 2 if op.has_group_dim else 1
        taps = range(channel_dim + 1, op.weights.ndim)
        along_n = (*taps, channel_dim) if is_channels_last else (channel_dim, *taps)
        descs = resolve_layouts(op, attr, **images, weights=format_tag((*range(channel_dim), *along_n), ()))
        return Columns(op, descs, attr, arithmetic, is_channels_last)

    @property
    def tensor(self) -> Tensor:
        """The columns in scratch. Their dims are the image, the channel, the output pixel and the tap."""
        op = self.op
        pixels = math.prod(axis.output for axis in op.axes)
        taps = math.prod(axis.kernel for axis in op.axes)
        if self.is_channels_last:
            layout = "acdb"
        elif taps % blocking.LINE == 0:
            layout = "abcd"  # a channel's columns lie together, and the GEMM still stores whole vectors
        else:
            layout = "acbd"
        dtype = "s32" if self.arithmetic.is_integer else self.arithmetic.float_dtype
        return Tensor("columns", MemoryDesc((*op.diff_src.dims[:2], pixels, taps), dtype, layout), scratch=0)

    @property
    def epilogue(self) -> Epilogue:
        return product_epilogue(self.op, self.descs, self.attr)

    def into_image(self) -> Contraction | None:
        """The GEMM that stores diff_src, if every pixel of that lies in exactly one window."""
        op = self.op
        for axis in op.axes:
            has_gaps = axis.dilation > 1 or axis.input != axis.output * axis.stride
            if has_gaps or axis.before or axis.kernel != axis.stride:
                return None
        image, *outputs = self._pixel
        channel, *taps = self._channel_and_taps
        inputs = [axis.source(output, tap) for axis, output, tap in zip(op.axes, outputs, taps)]
        return self._product(self.epilogue, (image, self._group * op.group_inputs + channel, *inputs))

    def into_scratch(self, device: Device) -> Contraction:
        """The GEMM that stores the columns."""
        op, tensor = self.op, self.tensor
        limit = device.max_allocation // 2
        require(tensor.desc.nbytes <= limit, f"the columns take {tensor.desc.nbytes} bytes; needs at most {limit}")
        image, *outputs = self._pixel
        channel, *taps = self._channel_and_taps
        coordinates = (image, self._group * op.group_inputs + channel, *pixel_and_tap(op, outputs, taps))
        return self._product(Epilogue(replace(tensor, writes=True)), coordinates)

    def summation(self) -> Summation:
        """The kernel in which a work-item adds up one element of diff_src, from the windows that cover it."""
        walk = Walk.over(self.descs["diff_src"])
        image, channel, *inputs = walk.coordinates
        names = [f"window{number}" for number in range(len(inputs))]
        coverings = [Covering.of(axis, position, name) for axis, position, name in zip(self.op.axes, inputs, names)]
        loops = {name: covering.windows for name, covering in zip(names, coverings)}
        outputs = [covering.output for covering in coverings]
        taps = [covering.tap for covering in coverings]
        bounds = [bound for covering in coverings for bound in covering.bounds]
        terms = Operand(self.tensor, self.tensor.at([image, channel, *pixel_and_tap(self.op, outputs, taps)]))
        arithmetic = Arithmetic(self.arithmetic.accumulator)
        return Summation(walk, loops, terms, Operand(None), self.epilogue, arithmetic, tuple(bounds))

    def _product(self, epilogue: Epilogue, coordinates: Sequence[Index]) -> Contraction:
        op = self.op
        image, *outputs = self._pixel
        channel, *taps = self._channel_and_taps
        diff_dst_at = [image, self._group * op.group_outputs + K, *outputs]
        diff_dst = Operand.factor(op, self.descs, self.attr, "diff_dst", diff_dst_at)
        weights_at = op.weights_coordinates(self._group, K, channel, taps)
        weights = Operand.factor(op, self.descs, self.attr, "weights", weights_at)
        images, _, pixels, tap_count = self.tensor.desc.dims
        sizes = Sizes(op.groups, images * pixels, op.group_inputs * tap_count, op.group_outputs)
        return Contraction(*sizes, diff_dst, weights, epilogue, tuple(coordinates), arithmetic=self.arithmetic)

    @property
    def _group(self) -> Index:
        return BATCH if self.op.groups > 1 else Index()

    @property
    def _pixel(self) -> list[Index]:
        """The image and the position in diff_dst of the row M."""
        return unravel(M, [self.op.batch, *(axis.output for axis in self.op.axes)])

    @property
    def _channel_and_taps(self) -> list[Index]:
        """The channel within its group and the taps of the column N."""
        kernel = [axis.kernel for axis in self.op.axes]
        if not self.is_channels_last:
            return unravel(N, [self.op.group_inputs, *kernel])
        *taps, channel = unravel(N, [*kernel, self.op.group_inputs])
        return [channel, *taps]
