"""A constant of small integers that stays packed into bytes until its values are needed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class PackedMatrix:
    """A matrix whose columns are packed, with `bits` bits for each element. NumPy's functions take it as an array.

    An array has a byte for each element. A graph holds its constants for as long as its programs last, so a language
    model would take twice the size of its file on the host, besides its weights on the device.
    """

    packed: np.ndarray  # uint8, with a row for each column of the matrix; it must never change
    shape: tuple[int, ...]  # the matrix's, perhaps with dims of 1 in front
    bits: int
    bias: int = 0  # what has been added to each element, so that none is negative

    def with_rank(self, rank: int) -> PackedMatrix:
        return replace(self, shape=(1,) * (rank - 2) + self.shape[-2:])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        elements = unpacked(self.packed, self.bits)[:, : self.shape[-2]]
        elements -= np.uint8(self.bias)
        signed = elements.view(np.int8) if self.bias else elements
        return np.asarray(np.expand_dims(signed.T, tuple(range(len(self.shape) - 2))), dtype)


def unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """A byte for each element of `bits` bits along the last dim. The low bits of a byte come first."""
    per_byte = 8 // bits
    elements = np.empty((*packed.shape[:-1], packed.shape[-1] * per_byte), np.uint8)
    for place in range(per_byte):
        np.bitwise_and(packed >> place * bits, 2**bits - 1, out=elements[..., place::per_byte])
    return elements
