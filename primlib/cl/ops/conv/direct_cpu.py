"""Convolution in all three directions on the CPU family's core. Its columns are always the channels of a group."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_cpu.arithmetic import Arithmetic
from primlib.cl.cores.gemm_cpu.axes import in_order_of_a, loops, transposed
from primlib.cl.cores.gemm_cpu.blocking import FETCHING_ROWS, MicroTile
from primlib.cl.cores.gemm_cpu.factors import arithmetic_of
from primlib.cl.cores.gemm_cpu.problem import CpuGemmProblem
from primlib.cl.cores.gemm_cpu.product import WIDE, BlockingChoice, CpuGemm, require_vectors, tactics
from primlib.cl.cores.gemm_cpu.thin import DirectVectorKernel
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.ops.conv import lowering
from primlib.cl.ops.conv.padded_cpu import Padded
from primlib.cl.ops.conv.support import require_direct, with_second_image
from primlib.cl.ops.conv.unreached import launch_unreached
from primlib.cl.plan import Plan
from primlib.dtypes import DTYPES
from primlib.op import Descs
from primlib.planning.require import require_elements, resolve_layouts
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.runtime.backend import implementation
from primlib.tags import format_tag

EXACT_TERMS = 256  # products of two bytes that an f32 sums exactly


@implementation("cl:conv:direct_cpu", takes=("semiring",))
def direct_cpu(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_direct(op, DTYPES)
    require_elements(op)
    conv = Direct(op, attr, device)
    if conv.is_thin:
        yield conv.plan(BlockingChoice(), "depthwise")
    else:
        # Backward weights copies its rows again for each block of columns.
        first = [WIDE] if isinstance(op, ConvBackwardWeights) else []
        for tactic in tactics([conv.product(problem, BlockingChoice()) for problem in conv.problems], first):
            yield conv.plan(tactic, conv.product(conv.problems[0], tactic).label)


@dataclass(frozen=True)
class Direct:
    op: ConvOp
    attr: Attr
    device: Device

    @property
    def factors(self) -> tuple[str, str]:
        """The image that the window moves over, and what it is multiplied by."""
        if isinstance(self.op, ConvBackwardData):
            return "diff_dst", "weights"
        return "src", "weights" if isinstance(self.op, ConvForward) else "diff_dst"

    @property
    def columns(self) -> int:
        return self.op.group_inputs if isinstance(self.op, ConvBackwardData) else self.op.group_outputs

    @cached_property
    def is_thin(self) -> bool:
        """That kernel sums floats, and so takes only integer sums that they hold exactly."""
        op = self.op
        terms = math.prod(op.descs[op.roles[1]].dims) // (op.groups * self.columns)
        is_exact = self._dots.total == "float" or (terms <= EXACT_TERMS and not self._is_dequantized)
        return is_exact and (self.columns == 1 or (op.group_inputs == 1 and op.group_outputs == 2))

    @cached_property
    def arithmetic(self) -> Arithmetic:
        is_float = self.is_thin or isinstance(self.op, ConvBackwardWeights)
        return Arithmetic(self._dots.semiring) if is_float else self._dots

    @cached_property
    def descs(self) -> Descs:
        """Left open, images are channels last. Weights are panels, in the order in which the image is read."""
        op, (src, weights, dst) = self.op, self.op.roles
        images = {name: "axb" for name in (src, dst) if op.descs[src].is_any}
        image = resolve_layouts(op, self.attr, **images)[self.factors[0]]
        groups, ndim = [0] * op.has_group_dim, op.descs[weights].ndim
        outputs, inputs, *taps = range(len(groups), ndim)
        if self.is_thin and op.groups > 1:
            return resolve_layouts(
                op, self.attr, **images, **{weights: format_tag((*taps, inputs, outputs, *groups), ())}
            )
        columns, summed = (inputs, outputs) if isinstance(op, ConvBackwardData) else (outputs, inputs)
        order = (*groups, columns, *([*taps, summed] if inner_dim(image) == 1 else [summed, *taps]))
        width = MicroTile.of(self.device, 1, self.columns).width
        straddles_groups = columns == 0 and op.groups > 1 and self.columns % width
        tag = format_tag(order, ((columns, self.columns if straddles_groups else width),))
        return resolve_layouts(op, self.attr, **images, **{weights: tag})

    @cached_property
    def padded(self) -> Padded | None:
        """Vectors of channels lie wholly in or out of bounds, so only the tile's floats gain from a copy of those."""
        name, how = self.factors[0], self.arithmetic
        image = self.descs[name]
        has_vectors = inner_dim(image) == 1 and image.dims[1] // (1 if self.is_thin else self.op.groups) >= 16
        follows_pixels = name in self.attr.scales and self.attr.scales[name].mask >> 2  # the copy has more of them
        if how.semiring or self._is_dequantized or follows_pixels or (has_vectors and (self.is_thin or how.dot)):
            return None
        return Padded.of(self._batched, name, image.dtype if how.dot else "f32", self.device)

    @cached_property
    def problems(self) -> list[CpuGemmProblem]:
        op = self.padded.restate(self._batched) if self.padded else self._batched
        descs = dict(self.descs) | op.descs
        if isinstance(op, ConvBackwardWeights):
            parts = [in_order_of_a(transposed(lowering.backward_weights(op, descs, self.attr)), "m")]
        elif isinstance(op, ConvBackwardData):
            parts = [in_order_of_a(part, "k") for part in lowering.backward_data(op, descs, self.attr)]
        else:
            assert isinstance(op, ConvForward)
            parts = [in_order_of_a(lowering.forward(op, descs, self.attr), "k")]
        return [self._problem(self._reading_copy(part), op) for part in parts]

    def product(self, problem: CpuGemmProblem, tactic: BlockingChoice) -> CpuGemm:
        rows, repeats = problem.per_image("m"), problem.grows == "m"
        tile = MicroTile.of(self.device, rows, self.columns, self.arithmetic.spare, repeats)
        if self.arithmetic == Arithmetic() and repeats and (line := loops([problem.sums.a.offset], "m", rows)):
            taller = tile.within(line[0].size, self.device)
            tile = taller if CpuGemm(problem, taller, tactic=tactic).row_offsets else tile
        return CpuGemm(problem, tile, rows < FETCHING_ROWS, tactic)

    def plan(self, tactic: BlockingChoice, label: str) -> Plan:
        launches = [self.padded.launch(self.op.batch, self.device)] if self.padded else []
        parts = [problem.sums for problem in self.problems]
        if isinstance(op := self.op, ConvBackwardData) and sum(s.batches * s.m * s.n for s in parts) < op.diff_src.size:
            epilogue = Epilogue.of(self.descs, self.attr, "diff_src", op=op, dequantizes=True)
            launches.append(launch_unreached(op, epilogue, self.device, self.device.lanes))
        for problem in self.problems:
            kernel = DirectVectorKernel(problem, self.device.lanes) if self.is_thin else self.product(problem, tactic)
            launches += kernel.launches(self.device)
        if isinstance(op := self._batched, ConvBackwardWeights) and op.diff_bias:
            bias = self._problem(lowering.backward_bias(op, op.descs, self.attr), op)
            launches += DirectVectorKernel(bias, self.device.lanes).launches(self.device)
        return Plan(self.descs, tuple(launches), label)

    @cached_property
    def _dots(self) -> Arithmetic:
        return arithmetic_of(self.op, self.attr, self.device, *self.factors)

    @property
    def _is_dequantized(self) -> bool:
        descs = resolve_layouts(self.op, self.attr)
        return any(Dequantization.of(self.op, descs, self.attr, name).tensors for name in self.factors)

    @cached_property
    def _batched(self) -> ConvOp:
        """The op in its layouts, with a second image if it has but one."""
        descs = {name: self.descs[name] for name in self.op.descs}
        images = [name for name in self.op.roles if name != self.op.roles[1]]
        if not any(descs[name].is_blocked for name in images):
            descs |= {name: with_second_image(descs[name]) for name in images}
        return replace(self.op, **descs)  # type: ignore[arg-type]

    def _reading_copy(self, sums: Contraction) -> Contraction:
        return replace(sums, a=replace(sums.a, tensor=replace(self.padded.copy, writes=False))) if self.padded else sums

    def _problem(self, sums: Contraction, lowered: ConvOp) -> CpuGemmProblem:
        """For the real batch."""
        images = self.op.batch
        if isinstance(self.op, ConvBackwardWeights):
            scratch = self.padded.copy.scratch_end if self.padded else 0
            return CpuGemmProblem(
                replace(sums, k=sums.k // lowered.batch * images), self.arithmetic, "k", images, scratch
            )
        return CpuGemmProblem(replace(sums, m=sums.m // lowered.batch * images), self.arithmetic, "m", images)
