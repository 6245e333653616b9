"""Packed layouts: a tensor in a form that only one kind of kernel reads, such as Winograd's transformed weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from primlib.layout import MemoryDesc, cached_property


class Packing(Protocol):
    """Frozen and hashable. Its `str` names the layout."""

    @property
    def storage(self) -> MemoryDesc:
        """The tensor that the memory really holds."""

    def transform(self, values: np.ndarray) -> np.ndarray:
        """That tensor's values, from the logical ones."""


class PackedDesc(MemoryDesc):
    """Its dims and type are the logical ones. It has a size of its own, and no element has an address."""

    def __new__(cls, *arguments: Any, **named: Any) -> PackedDesc:
        return object.__new__(cls)

    def __init__(self, dims: Sequence[int], dtype: str, packing: Packing) -> None:
        super().__init__(dims, dtype)
        vars(self).update(packing=packing, nbytes=packing.storage.nbytes)

    @property
    def layout(self) -> str:
        return "packed"

    @property
    def is_blocked(self) -> bool:
        return True

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.dims, self.dtype, self.packing

    def _spelling(self) -> str:
        return f"packed_{self.packing}"
