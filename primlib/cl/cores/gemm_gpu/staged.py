"""The GPU's GEMM on any `MatrixUnit`, with factors that are converted on their way (see staging.py)."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.matrix_unit import MatrixUnit
from primlib.cl.cores.gemm_gpu.slab import Slab
from primlib.cl.cores.gemm_gpu.staging import StagedOperand, plan_staging
from primlib.cl.cores.gemm_gpu.tiles import GpuTile
from primlib.planning.require import require


@dataclass(frozen=True)
class StagedKernel(TileKernel):
    """What staged.cl.mako needs. A step along k has several *parts*, each as deep as the unit."""

    unit: MatrixUnit
    template = "cores/gemm_gpu/staged.cl.mako"

    @staticmethod
    def of(problem: Contraction, tile: GpuTile, unit: MatrixUnit) -> StagedKernel:
        if unit.element_size == 1:
            a_type, b_type = (operand.tensors[0].desc.dtype for operand in (problem.a, problem.b))
            if unit.takes_unsigned:
                unit = replace(unit, a_type=a_type, b_type=b_type)
            _require_one_shift(problem, unit)
        return StagedKernel(problem, tile, unit)

    @property
    def depth(self) -> int:
        """The terms in one step. `tile.k` counts 16-bit terms, so a step of 8-bit terms has twice as many."""
        return self.tile.k * 2 // self.unit.element_size

    @property
    def options(self) -> str:
        return self.unit.options

    @property
    def parts(self) -> int:
        return self.depth // self.unit.depth

    @cached_property
    def operands(self) -> tuple[StagedOperand, StagedOperand]:
        problem, tile, unit = self.problem, self.tile, self.unit
        origin = self.warp_origin
        a_way = plan_staging(unit, problem.a, "m", (problem.m, problem.k), (tile.m, self.depth), tile.threads)
        b_way = plan_staging(unit, problem.b, "n", (problem.n, problem.k), (tile.n, self.depth), tile.threads)
        return (
            StagedOperand("a", "a", problem.a, *a_way, tile.warp_m // unit.m, origin["m"]),
            StagedOperand("b", "b", problem.b, *b_way, tile.warp_n // unit.n, origin["n"]),
        )

    @property
    def shifted(self) -> StagedOperand | None:
        """The operand for whose constant offset the sums must be corrected. There is at most one."""
        return next((operand for operand in self.operands if operand.is_shifted), None)

    @property
    def sums_shape(self) -> tuple[int, int]:
        """The rows and columns of a member's blocks of sums. A shifted operand has one more block, of ones."""
        a, b = self.operands
        return a.blocks + a.is_shifted, b.blocks + b.is_shifted

    @cached_property
    def slab(self) -> Slab:
        return Slab.of(self, self.unit.m)

    @property
    def local_bytes(self) -> int:
        tiles = sum(operand.local.size for operand in self.operands) * self.unit.element_size
        return max(tiles, self.slab.group_bytes)


def _require_one_shift(problem: Contraction, unit: MatrixUnit) -> None:
    """Decline integer factors whose zero points and signs one correction of the sums cannot make up for."""
    shifted = []
    for operand, dtype in (problem.a, unit.a_type), (problem.b, unit.b_type):
        tensor = operand.tensors[0]
        if operand.zero_points or tensor.desc.dtype != dtype:
            shifted.append(tensor.name)
        if operand.zero_points:
            zero_points = operand.zero_points.tensors[0]
            count, kind = zero_points.desc.size, zero_points.desc.dtype
            require(count == 1 and not zero_points.desc.varying, f"{zero_points.name} has {count} values; needs one")
            fits = not operand.bounds or kind == tensor.desc.dtype
            require(fits, f"{zero_points.name} is {kind}, and fills the padding; needs {tensor.desc.dtype}")
    require(len(shifted) < 2, f"{' and '.join(shifted)} are u8 or have zero points; needs one to be s8 without them")
