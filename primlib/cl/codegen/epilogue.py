"""What happens to a finished sum on its way to memory: scales, bias, post-ops and conversion."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.quantized import late_scales, spread_tensor
from primlib.cl.plan import Tensor
from primlib.expr import Expr, variable
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.planning.require import require

VALUE = variable("value")


@dataclass(frozen=True)
class Epilogue:
    """output = formula, over `value` and the elements at the same coordinates of the tensors that it names."""

    output: Tensor
    formula: Expr = VALUE
    operands: tuple[Tensor, ...] = ()

    @staticmethod
    def of(
        descs: Descs,
        attr: Attr,
        output: str = "dst",
        formula: Expr = VALUE,
        *,
        op: Op | None = None,
        dequantizes: bool = False,
    ) -> Epilogue:
        """`formula` with its inputs dequantized, times the other inputs' scales, plus the bias, through `attr`.

        A bias of rank 1 runs along the channels. Those other scales need `op` to place them. What cannot be applied
        after a sum is declined, unless the kernel `dequantizes` its factors as it loads them.
        """
        descs, rank = {"dst": descs[output], **descs}, descs[output].ndim
        tensors = {argument: spread_tensor(descs, attr, argument) for argument in attr.quants}
        if op and op.scales_result:  # it has the shape of src, so any mask will do
            read, formula = ["src"], attr.dequantized("src", formula)
        else:
            read = formula.variables()
            formula = formula.substitute(**{name: attr.dequantized(name) for name in read})
        for argument, (name, quant) in attr.quants.items():
            if name == "dst" or name in read:
                continue
            if argument.endswith("_scales") and op and (late := late_scales(op, descs, attr, name)):
                tensors[argument], formula = late, formula * variable(argument)
            else:
                require(dequantizes, f"{argument} has mask {quant.mask}; needs only scales that apply to a whole sum")
        formula = formula + variable("bias") if "bias" in descs else formula
        formula = attr.apply(VALUE).substitute(value=formula, dst=variable(output))
        names = [name for name in formula.variables() if name not in ("value", output)]
        operands = tuple(tensors.get(name) or Tensor(name, _with_rank(descs[name], rank)) for name in names)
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
