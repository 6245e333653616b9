"""Functions that compute or move each element on its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument, check_int
from primlib.expr import Value
from primlib.functional.call import ArrayCall, with_dims
from primlib.functional.tensors import Tensor, naming
from primlib.layout import MemoryDesc
from primlib.primitives.axis import check_axis, with_size
from primlib.primitives.binary import Binary
from primlib.primitives.concat import Concat
from primlib.primitives.eltwise import EltwiseForward
from primlib.primitives.gather import Gather, Scatter
from primlib.primitives.map import Map
from primlib.primitives.pad import Pad
from primlib.primitives.parameters import spread
from primlib.primitives.prelu import PreluForward
from primlib.primitives.random import Random
from primlib.primitives.reorder import Reorder
from primlib.primitives.resampling import MAX_SIZE, ResamplingForward
from primlib.primitives.shuffle import ShuffleForward
from primlib.primitives.sum import Sum
from primlib.runtime.arrays import as_array, is_opencl_array
from primlib.runtime.memory import Memory


def eltwise(x: Tensor, algorithm: str, **options: Any) -> Any:
    """Run `EltwiseForward` on x."""
    return ArrayCall(EltwiseForward, options, src=x).run(algorithm=algorithm)


def reorder(x: Tensor, dst: MemoryDesc | Tensor, **options: Any) -> Any:
    """Return a copy of x in the type and layout of `dst`. An array that comes back is row-major, as always."""
    return ArrayCall(Reorder, {**options, "dst": dst}, src=x).run()


def binary(a: Tensor, b: Tensor, algorithm: str, condition: Tensor | None = None, **options: Any) -> Any:
    """Run `Binary` on a and b, which broadcast as in NumPy. "select" takes a `condition`, which may be boolean."""
    inputs = {"src_0": a, "src_1": b, "src_2": condition}
    call = ArrayCall(Binary, options, optional=["src_2"], scalars=list(inputs), **inputs)
    call.align()
    return call.run(algorithm=algorithm)


def map(formula: Callable[..., Value] | Value, *tensors: Tensor, **options: Any) -> Any:
    """Run `Map` with a formula on the tensors, which broadcast as in NumPy. A fill has none, and needs `dst`."""
    inputs = _numbered(tensors)
    call = ArrayCall(Map, options, optional=(), scalars=list(inputs), **inputs)
    call.align()
    return call.run(formula=formula)


def sum(tensors: Sequence[Tensor], **options: Any) -> Any:
    """Run `Sum` on the tensors, each times its entry in `scales`."""
    return ArrayCall(Sum, options, optional=(), scalars=(), **_numbered(tensors)).run()


def concat(tensors: Sequence[Tensor], **options: Any) -> Any:
    """Run `Concat` on the tensors along `axis`, by default the channels."""
    return ArrayCall(Concat, options, optional=(), scalars=(), **_numbered(tensors)).run()


def prelu(x: Tensor, weights: Tensor, **options: Any) -> Any:
    """Run `PreluForward` on x. Weights of rank 1 run along the channels; others broadcast as in NumPy."""
    call = ArrayCall(PreluForward, options, scalars=["weights"], src=x, weights=weights)
    _along(call, "weights", min(1, call.descs["src"].ndim - 1))
    call.align()
    return call.run()


def shuffle(x: Tensor, group_size: int, **options: Any) -> Any:
    """Run `ShuffleForward` on x."""
    return ArrayCall(ShuffleForward, options, src=x).run(group_size=group_size)


def resampling(x: Tensor, size: int | Sequence[int], algorithm: str = "nearest", **options: Any) -> Any:
    """Run `ResamplingForward` on x, to `size`: one for all spatial axes, or one for each."""
    call = ArrayCall(ResamplingForward, options, src=x)
    src = call.descs["src"]
    sizes = spread("size", size, len(src.dims[2:]), "spatial axes")
    image = [check_int("size", each, 0, MAX_SIZE) for each in sizes]
    _default_dst(call, [*src.dims[:2], *image], src.dtype)
    return call.run(algorithm=algorithm)


def gather(x: Tensor, indices: Tensor, axis: int = 0, **options: Any) -> Any:
    """Run `Gather` on x: NumPy's `take` for indices of rank 1, and else its `take_along_axis`."""
    if not isinstance(indices, Memory) and not is_opencl_array(indices):
        indices = _indices_in_s32(indices)
    call = ArrayCall(Gather, options, src=x, indices=indices)
    _along(call, "indices", check_axis(axis, call.descs["src"]))
    return call.run(axis=axis)


def scatter(x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, **options: Any) -> Any:
    """Run `Scatter` on x. `indices` is as in `gather`, and `updates` has the dims that `gather` would give."""
    if not isinstance(indices, Memory) and not is_opencl_array(indices):
        indices = _indices_in_s32(indices)
    call = ArrayCall(Scatter, options, src=x, indices=indices, updates=updates)
    _along(call, "indices", check_axis(axis, call.descs["src"]))
    return call.run(axis=axis)


def pad(x: Tensor, padding: Any = 0, **options: Any) -> Any:
    """Run `Pad` on x."""
    return ArrayCall(Pad, options, src=x).run(padding=padding)


def random(dims: Sequence[int], seed: int, step: int = 0, **options: Any) -> Any:
    """Return an array of `Random` values, in f32 unless `dst` gives another type."""
    state = [check_int("seed", seed, 0, 2**32 - 1), check_int("step", step, 0, 2**32 - 1)]
    call = ArrayCall(Random, options, state=np.array(state, np.uint32).view(np.int32))
    _default_dst(call, dims, "f32")
    return call.run()


def _indices_in_s32(tensor: Any) -> np.ndarray:
    """Return a host tensor of indices as int32. One that does not fit becomes -1, which is out of range as well."""
    with naming("indices"):
        indices = as_array(tensor)
    if indices.size and indices.dtype.kind not in "iu":
        raise InvalidArgument(f"indices has dtype {indices.dtype}; it must hold integers")
    fits = (indices >= 0) & (indices < 2**31)
    return np.where(fits, indices.astype(np.int32), np.int32(-1))


def _numbered(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    if not isinstance(tensors, (list, tuple)):
        raise InvalidArgument(f"tensors has type {type(tensors).__name__}; it must be a list")
    return {f"src_{i}": tensor for i, tensor in enumerate(tensors)}


def _along(call: ArrayCall, name: str, axis: int) -> None:
    """Lay an input of rank 1 along this axis of src."""
    desc = call.descs[name]
    if desc.ndim == 1:
        ones = [1] * call.descs["src"].ndim
        call.inputs[name] = with_dims(call.inputs[name], with_size(ones, axis, desc.size))


def _default_dst(call: ArrayCall, dims: Sequence[int], dtype: str) -> None:
    """Give the call a dst, for an op that cannot infer one, or check the dims of the caller's."""
    wanted = MemoryDesc(dims, dtype, "any")
    if call.dst is None:
        call.dst = wanted
    elif call.dst.dims != wanted.dims:
        raise InvalidArgument(f"dst has dims {call.dst.dims}; the other arguments need {wanted.dims}")
