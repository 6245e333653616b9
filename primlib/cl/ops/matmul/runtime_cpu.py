"""Matmul with varying dims on the CPU's micro-kernel. One source serves every M, N, K and batch.

It has the loop nest of the GEMM core, with fixed blocks. B is always packed, and there is no split-K.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.cores.contraction import Contraction, Operand, pitch
from primlib.cl.cores.gemm_cpu import blocking
from primlib.cl.cores.gemm_cpu.blocking import B_BLOCK, C_BLOCK, MANY_ROWS, CacheBlock, MicroTile
from primlib.cl.cores.gemm_cpu.instructions import FACTOR_TYPES, require_vectors, spare_registers, with_extremum
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.matmul import lowering
from primlib.cl.plan import Launch, Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, require_types, resolve_layouts
from primlib.primitives.matmul import Matmul

KC = 256
MANY_COLUMNS = 1024  # enough to get the widest tile


@dataclass(frozen=True)
class RuntimeGemm:
    """The decisions for runtime_cpu.cl.mako."""

    contraction: Contraction
    tile: MicroTile
    block: CacheBlock
    micro_kernel: MicroKernel
    packs_a: bool  # if not, each row of A is a run of floats, and is read in place
    a_is_along_k: bool  # whether A's neighbours along K lie closer together than those along M
    b_is_along_k: bool


@implementation("cl:matmul:runtime_cpu", takes=("int4", "semiring"))
def runtime_cpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require(op.has_varying_dims, "every dim is known; needs a run-time one")
    require_types(op, FACTOR_TYPES, "src", "weights")
    require_elements(op)
    descs = resolve_layouts(op, attr)
    is_one_matrix = not op.weights.varying and max(op.weights.dims[:-2], default=1) == 1
    only_rows_vary = is_one_matrix and descs["src"].is_row_major and descs["dst"].is_row_major
    require(not only_rows_vary, "only the number of rows is open; needs other sizes or strides to be")
    contraction = lowering.contraction(op, descs, attr)
    types = f"src is {op.src.dtype} and weights is {op.weights.dtype}"
    require(not contraction.arithmetic.is_integer, f"{types}; needs sums of floats")
    gemm = _plan(contraction, device)
    yield Plan(descs, (_launch(gemm, device),), f"{gemm.tile.mr}x{gemm.tile.nr}")


def _plan(contraction: Contraction, device: Device) -> RuntimeGemm:
    arithmetic = with_extremum(contraction.arithmetic)
    m = MANY_ROWS if contraction.varies("m") or contraction.varies("batch") else contraction.m
    n = MANY_COLUMNS if contraction.varies("n") else contraction.n
    tile = blocking.choose_tile(device, m, n, spare=spare_registers(arithmetic))
    panels = max(1, B_BLOCK // (KC * tile.nr))
    block = CacheBlock(KC, panels, tiles=C_BLOCK // (panels * tile.nr * tile.mr))
    packs_a = not contraction.a.is_plain_f32 or contraction.a.offset.stride_along("k") != 1
    return RuntimeGemm(
        contraction,
        tile,
        block,
        MicroKernel(tile, arithmetic, a_space="private" if packs_a else "global"),
        packs_a,
        a_is_along_k=_is_along_k(contraction.a, "m"),
        b_is_along_k=_is_along_k(contraction.b, "n"),
    )


def _is_along_k(operand: Operand, other_axis: str) -> bool:
    return pitch(operand.offset, "k", KC) < pitch(operand.offset, other_axis, KC)


def _launch(gemm: RuntimeGemm, device: Device) -> Launch:
    contraction = gemm.contraction
    tiles = ceil_div(contraction.m, gemm.tile.mr)
    panels = ceil_div(contraction.n, gemm.tile.nr)
    threads = blocking.choose_threads(
        device, gemm.block, contraction.batches, tiles, panels, contraction.k, may_split=False
    )
    grid = threads.along_n, threads.along_m, contraction.batches
    scalars = {"m_size": contraction.m, "n_size": contraction.n, "k_size": contraction.k}
    template = "ops/matmul/runtime_cpu.cl.mako"
    return Launch(template, gemm, contraction.tensors, grid, (1, 1, 1), scalars, indices=contraction.indices)
