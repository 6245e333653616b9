"""What the ops that work along chosen axes share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

from primlib.dims import Size
from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.parameters import is_sequence

T = TypeVar("T")


def axis_in_rank(axis: int, ndim: int, name: str = "axis") -> int:
    """Return one of `ndim` axes, counted from the first. A negative one is counted from the last."""
    return check_int(name, axis, -ndim, ndim - 1) % ndim


def check_axis(axis: int, desc: MemoryDesc, name: str = "axis") -> int:
    return axis_in_rank(axis, desc.ndim, name)


def check_axes(name: str, given: Any, desc: MemoryDesc) -> tuple[int, ...]:
    """Return one axis or several as a tuple, in rising order."""
    listed = given if is_sequence(given) else [given]
    axes = sorted(check_axis(axis, desc, name) for axis in listed)
    if len(set(axes)) < len(axes):
        raise InvalidArgument(f"{name} is {given!r}; it may name each axis only once")
    return tuple(axes)


def with_size(dims: Sequence[T], axis: int, size: T) -> tuple[T, ...]:
    """Return the dims with `size` on `axis`."""
    return (*dims[:axis], size, *dims[axis + 1 :])


def infer_copy(op: Op, name: str, dims: Sequence[Size], source: str) -> None:
    """Infer an output that receives the bits of `source`, and so must have its type."""
    dtype = op.descs[source].dtype
    op.infer(name, dims, dtype)
    if op.descs[name].dtype != dtype:
        raise InvalidArgument(f"{name} is {op.descs[name].dtype}; it needs the type of {source}, which is {dtype}")
