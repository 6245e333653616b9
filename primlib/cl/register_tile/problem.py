"""What the CPU kernels need to know of a contraction, besides its addresses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from primlib.cl.contraction.problem import Contraction, Operand
from primlib.cl.epilogue import VALUE
from primlib.cl.index import Index
from primlib.cl.plan import Tensor
from primlib.cl.quantized import Dequantization
from primlib.cl.register_tile.arithmetic import Arithmetic
from primlib.dtypes import DTYPES
from primlib.expr import Expr, variable
from primlib.planning import require

MAX_ZERO_POINT = 255  # in magnitude, for sums in 32 bits


@dataclass(frozen=True)
class Quantized(Operand):
    """An operand that stands for `formula` of its element and its `parameters`: a zero point, a scale or both."""

    formula: Expr = VALUE
    parameters: tuple[Operand, ...] = ()

    def substitute(self, **values: Index) -> Quantized:
        plain, parameters = super().substitute(**values), (own.substitute(**values) for own in self.parameters)
        return replace(self, offset=plain.offset, bounds=plain.bounds, parameters=tuple(parameters))


def dequantized(operand: Operand, steps: Dequantization, coordinates: Sequence[Index] | None = None) -> Operand:
    """Without the operand's `coordinates`, a single zero point or scale must serve all of it."""
    if not operand.tensor or not steps.tensors:
        return operand
    formula, parameters = variable(operand.tensor.name), []
    for tensor in steps.tensors:
        require(coordinates or tensor.desc.size == 1, f"{tensor.name} has {tensor.desc.size} values; needs one")
        formula = formula * variable(tensor.name) if tensor is steps.scales else formula - variable(tensor.name)
        parameters.append(Operand(tensor, tensor.at(coordinates) if coordinates else Index()))
    return Quantized(operand.tensor, operand.offset, operand.bounds, formula, tuple(parameters))


@dataclass(frozen=True)
class Problem:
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
        return [tensor for tensor in self._parameters if tensor.desc.dtype == "s32" and self.arithmetic.total == "int"]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.sums.inputs, *self._parameters, *self.sums.epilogue.tensors)

    @property
    def _parameters(self) -> list[Tensor]:
        quantized = (operand for operand in (self.sums.a, self.sums.b) if isinstance(operand, Quantized))
        return [own.tensor for operand in quantized for own in operand.parameters if own.tensor]


def _magnitude(operand: Operand) -> int:
    assert operand.tensor
    dtype = DTYPES[operand.tensor.desc.dtype]
    return int(max(-dtype.lowest, dtype.highest)) + MAX_ZERO_POINT * isinstance(operand, Quantized)
