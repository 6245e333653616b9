"""Conversion between arrays in logical dims and the bytes of a layout, on the host."""

from __future__ import annotations

import math
import os

import numpy as np

from primlib.dtypes import DTYPES, FOUR_BITS
from primlib.errors import OutOfMemory
from primlib.layout import MemoryDesc

HOST_MEMORY = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf


def check_fits_host(nbytes: int, what: object) -> None:
    """Refuse more bytes than the host has. The system may grant them, and then kill the process that uses them."""
    if nbytes > HOST_MEMORY:
        raise OutOfMemory(f"{what} needs {nbytes} bytes on the host, which has {HOST_MEMORY}")


def unpack(data: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """The logical values in the bytes `data`: a view of them, unless the layout is blocked or the type has 4 bits."""
    if not desc.size:
        return np.empty(desc.dims, DTYPES[desc.dtype].numpy)
    if desc.dtype in FOUR_BITS:
        data = _one_byte_each(data, desc)
    padded = _view_by_digits(data, desc).reshape(desc.padded_dims)
    return padded[_without_padding(desc)]


def pack(values: np.ndarray, data: np.ndarray, desc: MemoryDesc) -> None:
    """Lay `values` out in the bytes `data`. Padding becomes zero, and gaps keep their contents."""
    if not desc.size:
        return
    if desc.padded_dims != desc.dims:
        padded = np.zeros(desc.padded_dims, values.dtype)
        padded[_without_padding(desc)] = values
        values = padded
    elements = _one_byte_each(data, desc) if desc.dtype in FOUR_BITS else data
    target = _view_by_digits(elements, desc)
    target[...] = values.reshape(target.shape)
    if desc.dtype in FOUR_BITS:
        elements[::2] &= 15
        elements[1::2] <<= 4
        np.bitwise_or(elements[::2], elements[1::2], out=data[: desc.nbytes])


def _without_padding(desc: MemoryDesc) -> tuple[slice, ...]:
    return tuple(slice(size) for size in desc.dims)


def _one_byte_each(data: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """A copy of 4-bit data with a byte for each element. The low nibble of a byte is the first of its two elements."""
    pairs = data[: desc.nbytes]
    elements = np.empty(2 * len(pairs), np.uint8)
    np.bitwise_and(pairs, 15, out=elements[::2])
    np.right_shift(pairs, 4, out=elements[1::2])
    return elements


def _view_by_digits(data: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """A view of the bytes with one axis for each digit of the layout, in logical order.

    A layout with channels in blocks of 16, for example, gives the axes N, C / 16, C % 16, H and W.
    """
    dtype = DTYPES[desc.dtype]
    digits = sorted(desc.digits, key=lambda digit: (digit.dim, -digit.unit))
    strides = [digit.stride * dtype.size for digit in digits]
    return np.ndarray([digit.size for digit in digits], dtype.numpy, data.data, 0, strides)
