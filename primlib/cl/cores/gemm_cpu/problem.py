"""What the CPU kernels need to know of a contraction, besides its addresses."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.cores.contraction import Contraction, Operand
from primlib.cl.cores.gemm_cpu.arithmetic import Arithmetic
from primlib.cl.plan import Tensor
from primlib.dtypes import DTYPES
from primlib.planning.require import require

MAX_ZERO_POINT = 255  # in magnitude, for sums in 32 bits


@dataclass(frozen=True)
class CpuGemmProblem:
    """The axis `grows`, "m" or "k", is `images` equal parts. No kernel's source depends on their number."""

    sums: Contraction
    arithmetic: Arithmetic = Arithmetic()  # noqa: RUF009
    grows: str = ""
    images: int = 1
    scratch: int | None = None  # the first free byte, if work-items may share a sum and leave its parts there

    def __post_init__(self) -> None:
        if self.arithmetic.total == "int":
            most = (2**31 - 1) // (_magnitude(self.sums.a) * _magnitude(self.sums.b))
            require(self.sums.k <= most, f"a sum has {self.sums.k} terms; 32 bits are sure to hold only {most}")
            for zero in self.wide_zero_points:
                require(zero.desc.size == 1, f"{zero.name} has {zero.desc.size} s32 values; needs one, or 8 bits")

    def per_image(self, axis: str) -> int:
        size: int = getattr(self.sums, "batches" if axis == "batch" else axis)
        return size // self.images if axis == self.grows else size

    def extent(self, axis: str) -> int:
        """The axis's size, with at least two images so that the step between them shows."""
        return self.per_image(axis) * (max(2, self.images) if axis == self.grows else 1)

    @property
    def may_slice(self) -> bool:
        return self.scratch is not None and self.arithmetic.total == "float" and not self.arithmetic.semiring

    @property
    def wide_zero_points(self) -> list[Tensor]:
        """Those of an integer sum whose type does not keep them within `MAX_ZERO_POINT`."""
        zeros = (own.zero_points.tensor for own in (self.sums.a, self.sums.b) if own.zero_points)
        return [zero for zero in zeros if zero and zero.desc.dtype == "s32" and self.arithmetic.total == "int"]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.sums.inputs, *self.sums.epilogue.tensors)


def _magnitude(operand: Operand) -> int:
    assert operand.tensor
    dtype = DTYPES[operand.tensor.desc.dtype]
    return int(max(-dtype.lowest, dtype.highest)) + MAX_ZERO_POINT * bool(operand.zero_points)
