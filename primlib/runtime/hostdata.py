"""Logical arrays to and from a layout's bytes, on the host."""

from __future__ import annotations

import math
import os

import numpy as np

from primlib.dtypes import DTYPES, INT4
from primlib.errors import OutOfMemory
from primlib.layout import MemoryDesc

HOST_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def check_fits_host(nbytes: int, what: object) -> None:
    """The system may grant more than it has, and then kill the process that uses it."""
    if nbytes > HOST_MEMORY:
        raise OutOfMemory(f"{what} needs {nbytes} bytes on the host, which has {HOST_MEMORY}")


def unpack(data: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """The logical values in the bytes `data`: a view of them, unless the layout is blocked or the type has 4 bits."""
    if not desc.size:
        return np.empty(desc.dims, DTYPES[desc.dtype].numpy)
    if desc.dtype in INT4:
        data = _spread(data, desc)
    return _levels(data, desc).reshape(desc.padded_dims)[tuple(map(slice, desc.dims))]


def pack(values: np.ndarray, data: np.ndarray, desc: MemoryDesc) -> None:
    """Lay `values` out in the bytes `data`. Padding becomes zero, and gaps keep their contents."""
    if not desc.size:
        return
    if desc.padded_dims != desc.dims:
        padded = np.zeros(desc.padded_dims, values.dtype)
        padded[tuple(map(slice, desc.dims))] = values
        values = padded
    elements = _spread(data, desc) if desc.dtype in INT4 else data
    levels = _levels(elements, desc)
    levels[...] = values.reshape(levels.shape)
    if desc.dtype in INT4:
        data[: desc.nbytes] = elements[::2] & 15 | elements[1::2] << 4


def _spread(data: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """A copy with a byte for each 4-bit element."""
    return np.stack([data[: desc.nbytes] & 15, data[: desc.nbytes] >> 4], 1).reshape(-1)


def _levels(data: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """A view with one axis for each digit of the layout, in logical order."""
    dtype = DTYPES[desc.dtype]
    digits = sorted(desc.digits, key=lambda digit: (digit.dim, -digit.unit))
    strides = [digit.stride * dtype.size for digit in digits]
    return np.ndarray([digit.size for digit in digits], dtype.numpy, data.data, 0, strides)
