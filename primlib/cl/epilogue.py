"""What happens to a finished sum on its way to memory: bias, post-ops and conversion."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.plan import Tensor
from primlib.expr import Expr, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs

VALUE = variable("value")


@dataclass(frozen=True)
class Epilogue:
    """output = formula, over `value` and the elements at the same coordinates of the tensors that it names."""

    output: Tensor
    formula: Expr = VALUE
    operands: tuple[Tensor, ...] = ()

    @staticmethod
    def of(descs: Descs, attr: Attr, output: str = "dst", formula: Expr = VALUE) -> Epilogue:
        """`formula`, plus the bias if there is one, through the post-ops. A bias of rank 1 runs along the channels."""
        formula = attr.apply(formula + variable("bias") if "bias" in descs else formula)
        names = [name for name in formula.variables() if name not in ("value", output)]
        operands = tuple(Tensor(name, _with_rank(descs[name], descs[output].ndim)) for name in names)
        return Epilogue(Tensor(output, descs[output], writes=True), formula, operands)

    @property
    def reads_output(self) -> bool:
        return self.output.name in self.formula.variables()

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.operands, self.output)


def _with_rank(desc: MemoryDesc, ndim: int) -> MemoryDesc:
    if desc.ndim == ndim:
        return desc
    return MemoryDesc((1, *desc.dims, *[1] * (ndim - 2)), desc.dtype, strides=[desc.offset([1])] * ndim)
