"""The packed layout of weights for Winograd's inner product. `primlib.cl.ops.conv.paired` explains the algorithm."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from primlib.layout import MemoryDesc

SIGNS = (1, -1, -1, 1, 1, 1, -1, 1, -1, -1, -1, 1, -1, 1, 1, -1)  # for the lanes; they sum to 0, and have no period
LANES = len(SIGNS)
TRIPLE = 3 * LANES  # terms: each lane of the first vector is paired with that of the second, and the third is single
NR = 2 * LANES  # the columns of a panel
SURPLUS, SCALE, NOISE = SUMMARY = range(3)  # the rows that follow a panel's terms


@dataclass(frozen=True)
class Paired:
    """The `Packing` of panels in which each column is scaled by a power of 2, and has `SIGNS` on its first partners.

    Pickled descriptors hold this class's name and fields.
    """

    terms: int  # the taps, each with all input channels
    columns: int

    @property
    def storage(self) -> MemoryDesc:
        return MemoryDesc((self.terms + len(SUMMARY), self.columns), "f32", f"Ba{NR}b")

    def transform(self, values: np.ndarray) -> np.ndarray:
        """The packed elements for these weights, computed on the host."""
        result = np.empty(self.storage.dims[::-1], np.float32)
        terms, summary = result[:, : self.terms], result[:, self.terms :]
        terms[:] = np.moveaxis(values, 1, -1).reshape(terms.shape)
        with np.errstate(all="ignore"):
            squares = np.square(terms)
            fourth_powers = np.einsum("nk,nk->n", squares, squares)
            scales = _fourth_root(fourth_powers)
            terms /= scales[:, np.newaxis]
            triples = terms[:, : self.terms - self.terms % TRIPLE].reshape(self.columns, -1, 3, LANES)
            triples[:, :, 0] *= np.array(SIGNS, np.float32)
            summary[:, SURPLUS] = np.einsum("ntl,ntl->n", triples[:, :, 0], triples[:, :, 1], dtype=np.float64)
            summary[:, SCALE] = np.where(terms.any(axis=1), scales, 0)
            noise = np.where(np.isfinite(fourth_powers), (2 + abs(summary[:, SURPLUS])) * summary[:, SCALE], np.inf)
        summary[:, NOISE] = noise.reshape(-1, NR).max(axis=1).repeat(NR)
        return result.T

    def __str__(self) -> str:
        return f"paired{NR}"


def _fourth_root(values: np.ndarray) -> np.ndarray:
    """The power of 2 that is nearest to the fourth root of each f32, from 2**-32 for a zero to 2**32 for a NaN."""
    exponents = (abs(values).view(np.int32) >> 23) - 127
    roots: np.ndarray = np.ldexp(np.float32(1), (exponents + 2) >> 2)
    return roots
