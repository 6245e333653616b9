"""Sums of products."""

from __future__ import annotations

from typing import Any

from primlib.functional.call import Call, with_dims
from primlib.functional.tensors import Tensor
from primlib.primitives.conv import ConvForward
from primlib.primitives.deconv import DeconvForward
from primlib.primitives.inner_product import InnerProductForward
from primlib.primitives.matmul import Matmul
from primlib.runtime.memory import Memory


def conv(x: Tensor, w: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """`ConvForward` of x (N, C, ...) with weights w (OC, C / groups, ...)."""
    return Call(ConvForward, options, src=x, weights=w, bias=bias).run()


def deconv(x: Tensor, w: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """`DeconvForward` of x (N, C, ...) with weights w (OC, C / groups, ...)."""
    return Call(DeconvForward, options, src=x, weights=w, bias=bias).run()


def inner_product(x: Tensor, w: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """`InnerProductForward` of x (N, C, ...) with weights w (OC, C, ...)."""
    return Call(InnerProductForward, options, src=x, weights=w, bias=bias).run()


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None, **options: Any) -> Any:
    """a @ b + bias, by NumPy's rules for vectors and broadcasting. Two vectors give a `Memory` of dims (1,)."""
    call = Call(Matmul, options, src=a, weights=b, bias=bias)
    rank = max(2, call.inputs["src"].desc.ndim, call.inputs["weights"].desc.ndim)
    dropped = [axis for axis, name in ((-1, "weights"), (-2, "src")) if call.inputs[name].desc.ndim == 1]
    for name, memory in call.inputs.items():
        dims = list(memory.desc.dims)
        for axis in dropped:
            if name in ("bias", "weights" if axis == -1 else "src"):
                dims.insert(len(dims) + 1 + axis, 1)
        while len(dims) > rank and dims[0] == 1:
            del dims[0]
        call.inputs[name] = with_dims(memory, [1] * (rank - len(dims)) + dims)
    product = call.execute()["dst"]
    dims = [size for axis, size in enumerate(product.desc.dims, -rank) if axis not in dropped]
    result = call.result(with_dims(product, dims or [1]))
    return result if dims or isinstance(result, Memory) else result.reshape(())
