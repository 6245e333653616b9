"""The packed layout of Winograd's transformed weights."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from primlib.cl.packings.winograd_matrices import TAPS, matrices
from primlib.layout import MemoryDesc


@dataclass(frozen=True)
class Transformed:
    """The `Packing` of transformed weights: panels of `width` columns, each with an f32 matrix for every position.

    Pickled descriptors hold this class's name and fields.
    """

    sizes: tuple[int, ...]  # of a tile
    columns: int
    channels: int
    width: int
    depth: int = 0  # the taps along a volume's depth, each of which has its own run of the `channels`

    @property
    def storage(self) -> MemoryDesc:
        """The packed elements, by position, column and channel."""
        positions = math.prod(size + TAPS - 1 for size in self.sizes)
        # An odd number of channels keeps the positions, which are written together, in different sets of a cache.
        return MemoryDesc((positions, self.columns, self.channels | 1), "f32", f"Bac{self.width}b")

    def transform(self, values: np.ndarray) -> np.ndarray:
        """The packed elements for these weights, computed on the host.

        It takes a column at a time: that stays in cache, and is too small for BLAS to wake threads that would spin.
        """
        both_axes = np.kron(*(matrices(size).weights for size in self.sizes))
        result = np.zeros(self.storage.dims, np.float32)
        filters = values.reshape(self.columns, -1, self.depth or 1, TAPS**2).swapaxes(1, 2)
        with np.errstate(all="ignore"):
            for column, taps in enumerate(filters):
                result[:, column, : self.channels] = both_axes @ taps.reshape(-1, TAPS**2).astype(np.float64).T
        return result

    def __str__(self) -> str:
        return f"winograd{self.sizes[0]}x{self.sizes[1]}_{self.width}"
