"""Other libraries' tensors as NumPy arrays."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument


def is_opencl_array(tensor: object) -> bool:
    """Whether `tensor` is a pyopencl array. Whoever has one has loaded pyopencl, so this need not load it."""
    module = sys.modules.get("pyopencl.array")
    return isinstance(tensor, getattr(module, "Array", ()))


def as_array(tensor: Any, copy: bool = True) -> np.ndarray:
    """A NumPy array of a tensor that offers DLPack, `__array__` or the buffer protocol, or of nested lists.

    With `copy=False` the result is a view of the tensor, and a tensor that cannot give one raises.
    """
    if "numpy.ma" in sys.modules and np.ma.is_masked(tensor):  # `np.ma` is slow to load
        raise InvalidArgument("array has masked elements; fill them first")
    try:
        if isinstance(tensor, np.ndarray):
            return np.asarray(tensor)
        if isinstance(tensor, bytes):
            return np.frombuffer(tensor, np.uint8)
        if not copy:
            return _shared(tensor) if hasattr(tensor, "__dlpack__") else np.asarray(memoryview(tensor))
        if is_opencl_array(tensor):
            return tensor.get()
        is_dlpack_only = hasattr(tensor, "__dlpack__") and not hasattr(tensor, "__array__")
        return np.from_dlpack(tensor) if is_dlpack_only else np.asarray(tensor)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        use = "a tensor" if copy else "a tensor that the host can share"
        raise InvalidArgument(f"array is not {use}: it has type {type(tensor).__name__}, and {error}") from None


def _shared(tensor: Any) -> np.ndarray:
    """A view through DLPack. A producer may copy unless it is told not to; one too old to be told never copies."""
    try:
        return np.from_dlpack(tensor, copy=False)
    except TypeError:
        return np.from_dlpack(tensor)
