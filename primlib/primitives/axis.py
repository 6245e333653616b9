"""What the ops that move elements along an axis share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.op import Op

T = TypeVar("T")


def check_axis(axis: int, desc: MemoryDesc, name: str = "axis") -> int:
    """A negative axis counts from the last."""
    return check_int(name, axis, -desc.ndim, desc.ndim - 1) % desc.ndim


def with_size(dims: Sequence[T], axis: int, size: T) -> tuple[T, ...]:
    return (*dims[:axis], size, *dims[axis + 1 :])


def infer_copy(op: Op, name: str, dims: Sequence[int], source: str) -> None:
    """Infer an output that receives the bits of `source`."""
    dtype = op.descs[source].dtype
    op.infer(name, dims, dtype)
    if op.descs[name].dtype != dtype:
        raise InvalidArgument(f"{name} is {op.descs[name].dtype}; it needs the type of {source}, which is {dtype}")
