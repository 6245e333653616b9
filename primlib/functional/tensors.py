"""Turning the tensors that users pass into memories."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from primlib.dtypes import dtype_of
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.runtime.arrays import as_array, is_opencl_array
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.tags import format_tag

Tensor: TypeAlias = "ArrayLike | Memory"


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """Say which argument an error is about."""
    try:
        yield
    except ValueError as error:
        raise InvalidArgument(f"{name}: {error}") from None


def with_opencl_arrays_shared(tensors: dict[str, Any]) -> dict[str, Any]:
    """Return the tensors, with a memory over the same buffer in place of each of pyopencl's arrays."""
    if not any(map(is_opencl_array, tensors.values())):
        return tensors
    from primlib.cl.driver import sharing  # here, because it loads pyopencl

    return {name: sharing.memory(x) if is_opencl_array(x) else x for name, x in tensors.items()}


def as_opencl_array(memory: Memory) -> Any:
    from primlib.cl.driver import sharing

    return sharing.array(memory)


def upload(tensor: Any, engine: Engine, float_dtype: str, may_be_scalar: bool) -> Memory:
    """Return a copy of a host tensor on the engine. Python's numbers and float64 get the type `float_dtype`.

    The axes of a transposed array keep their order in memory, because a device transposes faster than NumPy.
    """
    array = as_array(tensor)
    if array.dtype.name == "int64" and isinstance(tensor, (list, tuple, range, int, np.int64)):
        array = array.astype(np.float64)
    if may_be_scalar:
        array = np.atleast_1d(array)
    desc = MemoryDesc(array.shape, float_dtype if array.dtype.name == "float64" else dtype_of(array))
    if array.flags.c_contiguous or 0 in array.strides:
        return Memory.from_numpy(array, engine, desc)
    order = tuple(sorted(range(array.ndim), key=lambda dim: -abs(array.strides[dim])))
    in_memory_order = array.transpose(order)
    memory = Memory.from_numpy(in_memory_order, engine, MemoryDesc(in_memory_order.shape, desc.dtype))
    return memory.view(desc.with_layout(format_tag(order, ())))
