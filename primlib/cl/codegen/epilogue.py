"""The epilogue is what happens to a finished result on its way to memory: scales, bias, post-ops and conversion.

All of it is one formula. An int8 matmul with scales on both factors, a bias and a ReLU has the epilogue

    dst = relu(value * src_scales * weights_scales + bias)

where `value` is the kernel's sum, and each other name is a tensor that is read at dst's coordinates.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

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
    """The output is `formula`, over `value` and the tensors that it names, all at the output's coordinates."""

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
        """The epilogue of the argument `output`, for a kernel whose own result is `formula`.

        The steps are, in order:
        1. Each input that `formula` names is dequantized: it loses its zero point and takes its scale.
        2. The scales of the other inputs, such as a product's factors, multiply the result. It takes `op` to place them
           along the output. Scales and zero points that cannot wait until a sum is finished are declined, unless the
           kernel `dequantizes` its factors as it loads them.
        3. The bias is added. A bias of rank 1 runs along the channels.
        4. The post-ops of `attr` follow, and then the output's own scale and zero point.
        """
        descs = {"dst": descs[output], **descs}
        quantization = {argument: spread_tensor(descs, attr, argument) for argument in attr.quants}

        if op and op.scales_result:  # the result has the shape of src, so any mask will do
            dequantized = ["src"]
            formula = attr.dequantized("src", formula)
        else:
            dequantized = formula.variables()
            formula = formula.substitute(**{name: attr.dequantized(name) for name in dequantized})

        for argument, (owner, quant) in attr.quants.items():
            if owner == "dst" or owner in dequantized:
                continue
            scales = late_scales(op, descs, attr, owner) if op and argument.endswith("_scales") else None
            if scales:
                quantization[argument] = scales
                formula = formula * variable(argument)
            else:
                require(dequantizes, f"{argument} has mask {quant.mask}; needs only scales that apply to a whole sum")

        if "bias" in descs:
            formula = formula + variable("bias")
        formula = attr.apply(VALUE).substitute(value=formula, dst=variable(output))

        names = [name for name in formula.variables() if name not in ("value", output)]
        result = descs[output]
        tensors = [quantization.get(name) or Tensor(name, _with_rank(descs[name], result.ndim)) for name in names]
        operands = tuple(broadcast_to(tensor, result) for tensor in tensors)
        return Epilogue(Tensor(output, result, writes=True), formula, operands)

    @property
    def full_tensors(self) -> list[Tensor]:
        """The tensors that have an element for each result."""
        return [tensor for tensor in self.tensors if tensor.desc.dims == self.output.desc.dims]

    @property
    def reads_output(self) -> bool:
        """Whether the formula needs the output's old value, as a sum post-op does."""
        return self.output.name in self.formula.variables()

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.operands, self.output)

    def map_tensors(self, change: Callable[[Tensor], Tensor]) -> Epilogue:
        """The same formula, with `change(tensor)` in place of each operand and of the output."""
        return Epilogue(change(self.output), self.formula, tuple(map(change, self.operands)))


def broadcast_to(operand: Tensor, output: MemoryDesc) -> Tensor:
    """The operand, ready to be read at the coordinates of `output`.

    A varying dim keeps its stride at a size of 1, so that all its sizes share a source. Where that 1 meets a longer dim
    of the output it must broadcast instead, and so it counts as fixed.
    """
    desc = operand.desc
    varying = {dim: size for dim, size in desc.varying.items() if desc.dims[dim] != 1 or output.dims[dim] <= 1}
    if len(varying) == len(desc.varying):
        return operand
    return replace(operand, desc=desc.with_varying(varying))


def _with_rank(desc: MemoryDesc, ndim: int) -> MemoryDesc:
    """An operand with the output's rank. One of rank 1, a bias, becomes 1 x C x 1 x ... x 1."""
    if desc.ndim == ndim:
        return desc
    return MemoryDesc((1, *desc.dims, *[1] * (ndim - 2)), desc.dtype, strides=[desc.offset([1])] * ndim)
