"""Matmul with run-time dims on the register tile. One source serves every M, N, K and batch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.cores.contraction import Contraction, pitch
from primlib.cl.cores.gemm_cpu.arithmetic import Arithmetic
from primlib.cl.cores.gemm_cpu.blocking import FEW_ROWS, PARTIAL_SUMS, RIGHT_BLOCK, CacheBlock, MicroTile, share_out
from primlib.cl.cores.gemm_cpu.product import require_vectors
from primlib.cl.cores.gemm_cpu.steps import Steps
from primlib.cl.cores.gemm_gpu.planner import FACTOR_TYPES
from primlib.cl.device import Device
from primlib.cl.index import ceil_div, var
from primlib.cl.ops.matmul.lowering import contraction
from primlib.cl.plan import Launch, Plan
from primlib.planning.require import require, require_elements, require_types, resolve_layouts
from primlib.primitives.matmul import Matmul
from primlib.runtime.backend import implementation

DEPTH = 256  # terms in a chunk
WIDE = 1024  # columns that get the widest tile


@dataclass(frozen=True)
class RuntimeProduct:
    """A work-item copies a block of the weights at a time, and runs its tiles of rows across it."""

    problem: Contraction
    tile: MicroTile

    @property
    def steps(self) -> Steps:
        return Steps(Arithmetic(self.problem.semiring))

    @property
    def block(self) -> CacheBlock:
        panels = max(1, RIGHT_BLOCK // (DEPTH * self.tile.width))
        tiles = PARTIAL_SUMS // (panels * self.tile.width * self.tile.rows)
        return CacheBlock(DEPTH, level=0, unit=1, period=0, panels=panels, tiles=tiles)

    @property
    def left_in_place(self) -> bool:
        """Whether each row is a run of floats."""
        a = self.problem.a
        is_plain = len(a.parts) == 1 and a.tensor is not None and a.tensor.desc.dtype == "f32"
        return is_plain and "k" not in (a.offset - var("k")).variables

    def is_along_k(self, side: str) -> bool:
        offset = getattr(self.problem, side).offset
        return pitch(offset, "k", DEPTH) < pitch(offset, "m" if side == "a" else "n", DEPTH)

    def launch(self, device: Device) -> Launch:
        problem = self.problem
        sizes = problem.batches, ceil_div(problem.m, self.tile.rows), ceil_div(problem.n, self.tile.width), problem.k
        across, down, _ = share_out(device, self.block, *sizes, may_slice=False)
        scalars = {"m_size": problem.m, "n_size": problem.n, "k_size": problem.k, **problem.scalars}
        tensors, grid = (*problem.inputs, *problem.epilogue.tensors), (across, down, problem.batches)
        return Launch("ops/matmul/runtime_cpu.cl.mako", self, tensors, grid, (1, 1, 1), scalars)


@implementation("cl:matmul:runtime_cpu", takes=("int4", "semiring"))
def runtime_cpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require(op.runtime, "every dim is known; needs a run-time one")
    require_types(op, FACTOR_TYPES, "src", "weights")
    require_elements(op)
    descs = resolve_layouts(op, attr)
    is_one_matrix = "weights" not in op.runtime and max(op.weights.dims[:-2], default=1) == 1
    are_rows = all(descs[name]._is_row_major for name in ("src", "dst"))
    require(not (is_one_matrix and are_rows), "only the number of rows is open; needs other sizes or strides to be")
    problem, runtime, last = contraction(op, descs, attr), op.runtime.get("dst", frozenset()), op.dst.ndim - 1
    require(not problem.is_integer, f"src is {op.src.dtype} and weights is {op.weights.dtype}; needs sums of floats")
    rows, columns = FEW_ROWS if runtime - {last} else problem.m, WIDE if last in runtime else problem.n
    tile = MicroTile.of(device, rows, columns, Arithmetic(op.semiring).spare)
    yield Plan(descs, (RuntimeProduct(problem, tile).launch(device),), f"{tile.rows}x{tile.width}")
