"""The packed sparse encoding: a matmul's 8-bit weights, stored without their zeros.

The elements count in row-major order, in *runs* of 256. The bytes of a memory hold three arrays, one after another:

    bits      one for each element, the lowest first: whether it is stored
    starts    for each run, how many stored elements come before it, in 4 bytes, the lowest first
    values    the stored elements, and then zeros up to `entries`
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from primlib.errors import InvalidArgument, check_int, check_type
from primlib.layout import MemoryDesc

RUN = 256
START_BYTES = 4
MAX_ENTRIES = 2**31 - 1


@dataclass(frozen=True)
class SparsePacking:
    """The `Packing` of a tensor with `size` elements, of which at most `entries` are not 0."""

    size: int
    entries: int

    @property
    def runs(self) -> int:
        return math.ceil(self.size / RUN)

    @property
    def starts_offset(self) -> int:
        return self.runs * RUN // 8

    @property
    def values_offset(self) -> int:
        return self.starts_offset + self.runs * START_BYTES

    @property
    def storage(self) -> MemoryDesc:
        return MemoryDesc((self.values_offset + self.entries,), "u8")

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the bytes that hold these elements."""
        elements = np.pad(values.reshape(-1).view(np.uint8), (0, self.runs * RUN - self.size))
        is_stored = elements != 0
        counts = is_stored.reshape(self.runs, RUN).sum(axis=1)
        if counts.sum() > self.entries:
            raise InvalidArgument(f"array has {counts.sum()} elements that are not 0; the memory holds {self.entries}")
        bits = np.packbits(is_stored, bitorder="little")
        starts = (counts.cumsum() - counts).astype("<u4").view(np.uint8)
        unused = np.zeros(self.entries - counts.sum(), np.uint8)
        return np.concatenate([bits, starts, elements[is_stored], unused])

    def expand(self, data: np.ndarray) -> np.ndarray:
        """Return a byte for each element, given the bytes of a memory. An entry past the last one counts as 0."""
        is_stored = np.unpackbits(data[: self.starts_offset], bitorder="little").reshape(self.runs, RUN)
        starts = np.frombuffer(data[self.starts_offset : self.values_offset].tobytes(), "<u4")
        places = starts[:, None] + is_stored.cumsum(axis=1, dtype=np.int64) - is_stored
        values = np.append(data[self.values_offset :][: self.entries], np.uint8(0))
        return (values.take(places, mode="clip") * is_stored).reshape(-1)[: self.size]

    def __str__(self) -> str:
        return f"sparse{self.entries}"


def packed_sparse(desc: MemoryDesc, entries: int) -> MemoryDesc:
    """Return the descriptor of a matmul's 8-bit weights that stores only the elements that are not 0.

    It has room for `entries` of those. Fill such a memory from an array; it cannot be read back.
    """
    check_type("desc", desc, MemoryDesc)
    if desc.dtype not in ("s8", "u8") or desc.is_symbolic:
        raise InvalidArgument(f"desc is {desc}; the packed sparse encoding needs s8 or u8, and integers for dims")
    entries = check_int("entries", entries, 0, min(desc.size, MAX_ENTRIES))
    return desc.packed(SparsePacking(desc.size, entries))


def is_packed_sparse(desc: MemoryDesc) -> bool:
    return isinstance(desc.packing, SparsePacking)
