"""Functions that compute or move each element on its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument, check_int
from primlib.expr import Value
from primlib.functional.call import Call, Tensor, with_dims
from primlib.layout import MemoryDesc
from primlib.memory import Memory
from primlib.primitives.axis import check_axis, with_size
from primlib.primitives.binary import Binary
from primlib.primitives.concat import Concat
from primlib.primitives.eltwise import EltwiseForward
from primlib.primitives.gather import Gather
from primlib.primitives.map import Map
from primlib.primitives.pad import Pad
from primlib.primitives.prelu import PreluForward
from primlib.primitives.random import Random
from primlib.primitives.reorder import Reorder
from primlib.primitives.resampling import ResamplingForward
from primlib.primitives.shuffle import ShuffleForward
from primlib.primitives.sources import Variadic
from primlib.primitives.sum import Sum

__all__ = [
    *("binary", "concat", "eltwise", "gather", "map", "pad"),
    *("prelu", "random", "reorder", "resampling", "shuffle", "sum"),
]


def eltwise(x: Tensor, algorithm: str, **options: Any) -> Any:
    """`EltwiseForward` of x."""
    call = Call(options, src=x)
    return call.result(call.run(functools.partial(EltwiseForward, algorithm=algorithm)))


def reorder(x: Tensor, dst: MemoryDesc | Tensor, **options: Any) -> Any:
    """A copy of x in the type and layout of `dst`. An array that comes back is row-major, as always."""
    call = Call({**options, "dst": dst}, src=x)
    return call.result(call.run(Reorder))


def binary(a: Tensor, b: Tensor, algorithm: str, condition: Tensor | None = None, **options: Any) -> Any:
    """`Binary` of a and b, which broadcast as in NumPy. "select" takes a `condition`, which may be boolean."""
    if isinstance(condition, np.ndarray) and condition.dtype == bool:
        condition = condition.view(np.int8)
    call = Call(options, optional=["src_2"], scalars=["src_0", "src_1", "src_2"], src_0=a, src_1=b, src_2=condition)
    call.align()
    return call.result(call.run(functools.partial(Binary, algorithm=algorithm)))


def map(formula: Callable[..., Value] | Value, *tensors: Tensor, **options: Any) -> Any:
    """`Map` of a formula over the tensors, which broadcast as in NumPy. A fill has none, and needs `dst`."""
    return _variadic(Map, tensors, {**options, "formula": formula})


def sum(tensors: Sequence[Tensor], **options: Any) -> Any:
    """`Sum` of the tensors, each times its entry in `scales`."""
    return _variadic(Sum, tensors, options)


def concat(tensors: Sequence[Tensor], **options: Any) -> Any:
    """`Concat` of the tensors along `axis`, by default the channels."""
    return _variadic(Concat, tensors, options)


def prelu(x: Tensor, weights: Tensor, **options: Any) -> Any:
    """`PreluForward` of x. Weights of rank 1 run along the channels; others broadcast as in NumPy."""
    call = Call(options, scalars=["weights"], src=x, weights=weights)
    _along(call, "weights", min(1, call.descs["src"].ndim - 1))
    call.align()
    return call.result(call.run(PreluForward))


def shuffle(x: Tensor, group_size: int, **options: Any) -> Any:
    """`ShuffleForward` of x."""
    call = Call(options, src=x)
    return call.result(call.run(functools.partial(ShuffleForward, group_size=group_size)))


def resampling(x: Tensor, size: int | Sequence[int], algorithm: str = "nearest", **options: Any) -> Any:
    """`ResamplingForward` of x to `size`: one for all spatial axes, or one for each."""
    call = Call(options, src=x)
    src = call.descs["src"]
    sizes = size if isinstance(size, (list, tuple)) else [size] * (src.ndim - 2)
    _default_dst(call, [*src.dims[:2], *(check_int("size", own, 1) for own in sizes)], src.dtype)
    return call.result(call.run(functools.partial(ResamplingForward, algorithm=algorithm)))


def gather(x: Tensor, indices: Tensor, axis: int = 0, **options: Any) -> Any:
    """`Gather` from x: NumPy's `take` for indices of rank 1, and else its `take_along_axis`."""
    if not isinstance(indices, Memory):
        indices = np.asarray(indices)
        if indices.size and indices.dtype.kind not in "iu":
            raise InvalidArgument(f"indices has dtype {indices.dtype}; it must hold integers")
        indices = np.where((indices >= 0) & (indices < 2**31), indices.astype(np.int32), np.int32(-1))
    call = Call(options, src=x, indices=indices)
    _along(call, "indices", check_axis(axis, call.descs["src"]))
    return call.result(call.run(functools.partial(Gather, axis=axis)))


def pad(x: Tensor, padding: Any = 0, **options: Any) -> Any:
    """`Pad` of x."""
    call = Call(options, src=x)
    return call.result(call.run(functools.partial(Pad, padding=padding)))


def random(dims: Sequence[int], seed: int, step: int = 0, **options: Any) -> Any:
    """An array of `Random` values, in f32 unless `dst` gives another type."""
    state = [check_int(name, value, 0, 2**32 - 1) for name, value in (("seed", seed), ("step", step))]
    call = Call(options, state=np.array(state, np.uint32).view(np.int32))
    _default_dst(call, dims, "f32")
    return call.result(call.run(Random))


def _variadic(kind: type[Variadic], tensors: Sequence[Tensor], options: dict[str, Any]) -> Any:
    if not isinstance(tensors, (list, tuple)):
        raise InvalidArgument(f"tensors has type {type(tensors).__name__}; it must be a list")
    inputs = {f"src_{i}": tensor for i, tensor in enumerate(tensors)}
    call = Call(options, (), inputs if kind is Map else (), **inputs)
    if kind is Map and inputs:
        call.align()
    return call.result(call.execute(kind(list(call.descs.values()), **call.options))["dst"])


def _along(call: Call, name: str, axis: int) -> None:
    """Lay an input of rank 1 along this axis of src."""
    desc = call.descs[name]
    if desc.ndim == 1:
        call.inputs[name] = with_dims(call.inputs[name], list(with_size([1] * call.descs["src"].ndim, axis, desc.size)))


def _default_dst(call: Call, dims: Sequence[int], dtype: str) -> None:
    wanted, given = MemoryDesc(dims, dtype, "any"), call.options["dst"]
    if given is not None and given.dims != wanted.dims:
        raise InvalidArgument(f"dst has dims {given.dims}; the other arguments need {wanted.dims}")
    call.options["dst"] = given or wanted
