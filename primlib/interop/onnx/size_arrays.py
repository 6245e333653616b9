"""The arithmetic of shapes. A *size array* is a NumPy array of objects, each an int or a formula of Dims.

Shape gives one, and the operators here compute with them on the host, so that a Reshape gets dims such as
(batch, length, 12, 32). Any other operator gets the array as a tensor of the program.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from primlib.dims import Dim, Size, SymbolicSize, dims_of, evaluate
from primlib.errors import InvalidArgument
from primlib.interop.onnx.assumptions import Assumptions

SMALL_TENSOR = 64  # elements; ONNX's tools may need the values of such a tensor, as they do a shape's

Array = np.ndarray


def is_size_array(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype == object


def dims_in(x: Any) -> tuple[Dim, ...]:
    """The Dims that the elements of a size array depend on. Anything else has none."""
    return dims_of(*x.flat) if is_size_array(x) else ()


def simplified(sizes: Any, dtype: np.dtype) -> Array:
    """The sizes as a size array, or as a plain array of `dtype` if none depends on a Dim."""
    array = np.asarray(sizes, object)
    return array if any(isinstance(size, SymbolicSize) for size in array.flat) else array.astype(dtype)


def array_at(x: Array, sizes: dict[str, int]) -> Array:
    """The array with the values that it has at these sizes of the Dims."""
    if not is_size_array(x):
        return x
    return np.array([evaluate(size, sizes) for size in x.flat]).reshape(x.shape)


def _each(function: Callable[..., Any]) -> Callable[..., Array]:
    """The operator that applies `function(assumptions, *elements)` to its inputs, which broadcast."""

    def apply(assume: Assumptions, *arrays: Array, **attributes: Any) -> Array:
        elements = np.broadcast(*(x.astype(object) for x in arrays))
        results = [function(assume, *each, **attributes) for each in elements]
        return np.array(results, object).reshape(elements.shape)

    return apply


def _magnitude(assume: Assumptions, a: Size) -> Size:
    return a if assume.at_most(0, a) else -a


def _quotient(assume: Assumptions, a: Size, b: Size) -> Size:
    """a / b, rounded towards 0."""
    if assume.equal(b, 0):
        raise InvalidArgument("a size is divided by 0")
    magnitude = _magnitude(assume, a) // _magnitude(assume, b)
    return magnitude if assume.at_most(0, a) == assume.at_most(0, b) else -magnitude


def _remainder(assume: Assumptions, a: Size, b: Size, fmod: int = 0) -> Size:
    quotient = _quotient(assume, a, b)  # which refuses a divisor of 0
    return a - b * quotient if fmod else a % b


def _least(assume: Assumptions, *sizes: Size) -> Size:
    return functools.reduce(lambda a, b: a if assume.at_most(a, b) else b, sizes)


def _greatest(assume: Assumptions, *sizes: Size) -> Size:
    return functools.reduce(lambda a, b: a if assume.at_most(b, a) else b, sizes)


def _plain(function: Callable[..., Size]) -> Callable[..., Array]:
    return _each(lambda assume, *sizes: function(*sizes))


def _gather(assume: Assumptions, x: Array, indices: Array, axis: int = 0) -> Array | None:
    return None if is_size_array(indices) else np.asarray(x.take(indices, axis), object)


def _concat(assume: Assumptions, *arrays: Array, axis: int) -> Array:
    return np.concatenate([x.astype(object) for x in arrays], axis)


def _split(assume: Assumptions, x: Array, sizes: Array | None = None, **attributes: Any) -> list[Array] | None:
    if x.ndim != 1 or sizes is None or is_size_array(sizes) or sizes.min() < 0 or sizes.sum() != x.size:
        return None
    return np.split(x, np.cumsum(sizes)[:-1])


def _product(assume: Assumptions, x: Array, given: Any = None, keepdims: int = 1, **attributes: Any) -> Array | None:
    if x.ndim != 1 or attributes.get("noop_with_empty_axes"):
        return None
    return np.array(math.prod(x.flat), object).reshape([1] * bool(keepdims))


def _cast(assume: Assumptions, x: Array, dtype: np.dtype) -> Array | None:
    if dtype.kind == "b":
        return _each(lambda assume, a: not assume.equal(a, 0))(assume, x)
    if dtype.kind not in "iu":
        return None
    limits = np.iinfo(dtype)
    fits = dtype == np.int64 or all(assume.clamp(size, limits.min, limits.max) == size for size in x.flat)
    return x if fits else None


ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Abs": _each(_magnitude),
    "Add": _plain(operator.add),
    "Concat": _concat,
    "Div": _each(_quotient),
    "Equal": _each(Assumptions.equal),
    "Gather": _gather,
    "Greater": _each(lambda assume, a, b: not assume.at_most(a, b)),
    "GreaterOrEqual": _each(lambda assume, a, b: assume.at_most(b, a)),
    "Less": _each(lambda assume, a, b: not assume.at_most(b, a)),
    "LessOrEqual": _each(Assumptions.at_most),
    "Max": _each(_greatest),
    "Min": _each(_least),
    "Mod": _each(_remainder),
    "Mul": _plain(operator.mul),
    "Neg": _plain(operator.neg),
    "ReduceProd": _product,
    "Split": _split,
    "Sub": _plain(operator.sub),
    "Where": _plain(lambda condition, a, b: a if condition else b),
}


def compute(kind: str, inputs: list[Any], attributes: dict[str, Any], dtype: np.dtype, assume: Assumptions) -> Any:
    """The result of an operator on arrays, some of which are size arrays, or None if the program must compute it.

    `dtype` is the type of the result.
    """
    if any(x is not None and x.size > SMALL_TENSOR for x in inputs):
        return None
    if kind in ("Cast", "CastLike"):
        return _cast(assume, inputs[0], dtype)
    return ARITHMETIC[kind](assume, *inputs, **attributes) if kind in ARITHMETIC else None
