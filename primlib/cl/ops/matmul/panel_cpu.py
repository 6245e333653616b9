"""Matmul on the CPU's GEMM core. Weights of layout "any" are stored as the panels that the micro-kernel reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.buckets import ANY_LENGTH
from primlib.cl.cores.contraction import Contraction, VaryingAxis
from primlib.cl.cores.gemm_cpu import blocking
from primlib.cl.cores.gemm_cpu.blocking import BlockingChoice, MicroTile
from primlib.cl.cores.gemm_cpu.direct_vector import direct_vector_launches
from primlib.cl.cores.gemm_cpu.gemm import CpuGemm, distinct_plans, plan_gemm
from primlib.cl.cores.gemm_cpu.instructions import choose_arithmetic, require_vectors, spare_registers, with_lanes_of
from primlib.cl.cores.gemm_cpu.packing import b_stride_in_place
from primlib.cl.cores.gemm_cpu.prefetch import FEW_ROWS
from primlib.cl.cores.gemm_cpu.varying import varying_plans
from primlib.cl.device import Device
from primlib.cl.ops.matmul import lowering
from primlib.cl.ops.matmul.resizing import gemm_formulas
from primlib.cl.plan import Plan
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require_elements, resolve_layouts
from primlib.primitives.matmul import Matmul
from primlib.tags import format_tag

MAX_DOT_ROWS = 12  # up to here, dot products beat transposing the weights
HANDFUL = 4  # a varying M up to this has a source of its own, which streams row-major weights
USUAL_ROWS = FEW_ROWS - 1  # stands for any other varying M; the prefetches for few rows cost many rows nothing
# With up to so many rows, the time goes into reading row-major weights, which is fastest in long runs.
BLOCKING_FOR_FEW_ROWS = {8: blocking.STREAMED, 24: blocking.SHALLOW, 64: blocking.WIDE}
LONG_K = 512  # from here on, many rows gain from tall blocks


@implementation("cl:matmul:panel_cpu", takes=("semiring", "int4", "fp4", "f64"))
def panel_cpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    arithmetic = choose_arithmetic(op, attr, device, "src", "weights")
    if not arithmetic.is_integer and _has_handful_of_rows(op):
        arithmetic = replace(arithmetic, dot=None)  # pairing up bf16 weights would cost more than it saves
    device = with_lanes_of(arithmetic, device)
    if op.weights.varying:  # the weights are new in each call, and nobody would pack them
        descs = resolve_layouts(op, attr)
    else:
        nr = _choose_tile(device, 1, op.dst.dims[-1], arithmetic).nr
        descs = resolve_layouts(op, attr, weights=_panel_layout(op.weights.ndim, nr))
    has_one_row = op.dst.size == op.dst.dims[-1] and not op.weights.varying
    if op.has_varying_dims and not has_one_row:
        contraction = replace(lowering.contraction(op, descs, attr, ANY_LENGTH), arithmetic=arithmetic)
        return _varying_plans(op, descs, contraction, device)
    contraction = replace(lowering.contraction(op.fixed(), descs, attr), arithmetic=arithmetic)
    return _exact_plans(descs, replace(contraction, may_split=not op.has_varying_dims), device)


def _has_handful_of_rows(op: Matmul) -> bool:
    """Whether the problem has so few rows that reading the weights takes all the time, and a source of its own."""
    rows = op.dst.size // op.dst.dims[-1]
    return not op.weights.varying and rows <= (1 if op.has_varying_dims else HANDFUL)


def _exact_plans(descs: Descs, contraction: Contraction, device: Device) -> Iterator[Plan]:
    """These kernels take M as a launch argument, and have every other size and stride in their source."""
    if _suits_dot_products(contraction, device):
        yield Plan(descs, direct_vector_launches(contraction, device), "dots")
    rows = contraction.m
    contraction = replace(contraction, varying=(VaryingAxis("m", unit=1, bucket=rows),))
    tile = _choose_tile(device, rows, contraction.n, contraction.arithmetic)

    def plan(choice: BlockingChoice) -> list[CpuGemm]:
        return [plan_gemm(contraction, tile, device, choice, has_few_rows=rows < FEW_ROWS)]

    for [gemm] in distinct_plans(plan, first=_preferred_blocking(contraction, tile, rows)):
        yield Plan(descs, gemm.launches, gemm.label)


def _varying_plans(op: Matmul, descs: Descs, contraction: Contraction, device: Device) -> Iterator[Plan]:
    """One source serves every size, but for a handful of rows by fixed weights."""
    others = tuple(axis for axis in contraction.varying if axis.name != "m")
    if not contraction.varies("m"):
        rows = contraction.m
    elif contraction.m <= HANDFUL and not others:
        rows = HANDFUL
    else:
        rows = USUAL_ROWS
    contraction = replace(contraction, varying=(VaryingAxis("m", unit=1, bucket=rows), *others))
    n = contraction.for_codegen.n
    tile = _choose_tile(device, rows, n, contraction.arithmetic)
    first = _preferred_blocking(contraction, tile, rows)
    for label, launches in varying_plans([contraction], tile, device, first, has_few_rows=rows < FEW_ROWS):
        yield Plan(descs, launches, label, formulas=gemm_formulas(op, launches, device))


def _choose_tile(device: Device, m: int, n: int, arithmetic: Arithmetic) -> MicroTile:
    spare = spare_registers(arithmetic)
    if device.vector_registers == 16 and not spare and n % (3 * device.lanes) == 0:
        # 4 rows of 3 vectors beat 6 rows of 2 where they fit, because row counts are mostly multiples of 4.
        return blocking.choose_tile(device, m, n, max_vectors=3)
    return blocking.choose_tile(device, m, n, spare=spare)


def panel_layout(op: Matmul, device: Device) -> str:
    """The layout that weights of "any" get if the sums are of floats."""
    return _panel_layout(op.weights.ndim, _choose_tile(device, 1, op.dst.dims[-1], Arithmetic()).nr)


def _panel_layout(ndim: int, nr: int) -> str:
    """The tag of weights that are packed as panels of `nr` columns, such as "Ba16b"."""
    *batch, k, n = range(ndim)
    return format_tag((*batch, n, k), ((n, nr),))


def _suits_dot_products(contraction: Contraction, device: Device) -> bool:
    """Whether a few rows or columns meet transposed weights, so that both operands are contiguous along K."""
    are_along_k = contraction.a.offset.stride_along("k") == contraction.b.offset.stride_along("k") == 1
    is_thin = min(contraction.m, 3 * contraction.n) <= MAX_DOT_ROWS
    return are_along_k and is_thin and contraction.k >= 4 * device.lanes and not contraction.arithmetic.dot


def _preferred_blocking(contraction: Contraction, tile: MicroTile, rows: int) -> list[BlockingChoice]:
    """The choices to try ahead of the default."""
    if b_stride_in_place(contraction, tile, blocking.DEFAULT):
        return []
    a, b = contraction.a, contraction.b
    is_large = rows >= FEW_ROWS and not contraction.varies("k") and contraction.k >= LONG_K
    if is_large and tile.lanes == 16 and a.is_plain_float and b.is_plain_float:  # AVX-512 comes with a larger cache
        return [blocking.TALL if a.offset.stride_along("k") == 1 else blocking.TALL_AND_WIDE]
    choices = [choice for most, choice in BLOCKING_FOR_FEW_ROWS.items() if rows <= most]
    return choices if b.offset.stride_along("n") == 1 else []
