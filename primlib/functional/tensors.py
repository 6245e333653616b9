"""A call's arguments, from whatever users pass to memories."""

from __future__ import annotations

import contextlib
import importlib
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


def sharing() -> Any:
    """The module for pyopencl's arrays. Importing it loads pyopencl."""
    return importlib.import_module("primlib.cl.driver.sharing")


def adopted(tensors: dict[str, Any]) -> dict[str, Any]:
    """With memories in place of pyopencl's arrays."""
    return {name: sharing().memory(x) if is_opencl_array(x) else x for name, x in tensors.items()}


def upload(tensor: Any, engine: Engine, real: str, may_be_scalar: bool) -> Memory:
    """Python's numbers and float64 get the type `real`. The axes keep their order, as a device transposes faster."""
    array = as_array(tensor)
    if array.dtype.name == "int64" and isinstance(tensor, (list, tuple, range, int, np.int64)):
        array = array.astype(np.float64)
    if may_be_scalar:
        array = np.atleast_1d(array)
    desc = MemoryDesc(array.shape, real if array.dtype.name == "float64" else dtype_of(array))
    if array.flags.c_contiguous or 0 in array.strides:
        return Memory.from_numpy(array, engine, desc)
    order = tuple(sorted(range(array.ndim), key=lambda dim: -abs(array.strides[dim])))
    as_it_lies = array.transpose(order)
    memory = Memory.from_numpy(as_it_lies, engine, MemoryDesc(as_it_lies.shape, desc.dtype))
    return memory.view(desc.with_layout(format_tag(order, ())))
