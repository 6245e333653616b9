"""Packed layouts: a tensor in a form that only one kind of kernel reads, such as Winograd's transformed weights.

`desc.packed(packing)` gives such a descriptor. Its dims and type are the logical ones, and its `nbytes` are those of
`packing.storage`. No element has an address, so a packed memory can be written but not read back.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from primlib.layout import MemoryDesc, RetiredDesc


class Packing(Protocol):
    """The recipe of a packed layout. It is a frozen dataclass, and its `str` names the layout."""

    @property
    def storage(self) -> MemoryDesc:
        """The tensor that the memory really holds."""

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Return the values of `storage`, given the logical ones."""


class PackedDesc(RetiredDesc):
    """The class that pickles of version 0.1 name for a packed descriptor."""
