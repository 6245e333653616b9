"""Convolution, deconvolution, inner product and matmul."""

from __future__ import annotations

from typing import Any

from primlib.functional.call import ArrayCall, with_dims, with_rank
from primlib.functional.tensors import Tensor
from primlib.primitives.conv import ConvForward
from primlib.primitives.deconv import DeconvForward
from primlib.primitives.inner_product import InnerProductForward
from primlib.primitives.matmul import Matmul


def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """Run `ConvForward` on x (N, C, ...) with weights w (OC, C / groups, ...)."""
    return ArrayCall(ConvForward, options, src=x, weights=w, bias=bias).run()


def deconv(x: Tensor, w: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """Run `DeconvForward` on x (N, C, ...) with weights w (OC, C / groups, ...)."""
    return ArrayCall(DeconvForward, options, src=x, weights=w, bias=bias).run()


def inner_product(x: Tensor, w: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """Run `InnerProductForward` on x (N, C, ...) with weights w (OC, C, ...)."""
    return ArrayCall(InnerProductForward, options, src=x, weights=w, bias=bias).run()


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """Return a @ b + bias, by NumPy's rules for vectors and broadcasting. Two vectors give a `Memory` of dims (1,)."""
    call = ArrayCall(Matmul, options, src=a, weights=b, bias=bias)
    is_row = call.descs["src"].ndim == 1
    is_column = call.descs["weights"].ndim == 1
    rank = max(2, call.descs["src"].ndim, call.descs["weights"].ndim)
    for name, memory in call.inputs.items():
        dims = list(memory.desc.dims)
        # A vector becomes a matrix with a dim of 1, and the bias gets that dim too.
        if is_column and name != "src":
            dims.append(1)
        if is_row and name != "weights":
            dims.insert(-1, 1)
        while len(dims) > rank and dims[0] == 1:
            del dims[0]
        call.inputs[name] = with_dims(memory, with_rank(dims, rank))
    outputs = call.execute()
    *dims, rows, columns = outputs["dst"].desc.dims
    if not is_row:
        dims.append(rows)
    if not is_column:
        dims.append(columns)
    return call.results(outputs, dims=dims)
