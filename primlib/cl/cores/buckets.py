"""Buckets: the few sizes that stand for all sizes of a varying dim.

A kernel takes a varying size as a launch argument, but its tiles still suit some sizes better than others. So a planner
chooses them for the size's bucket, and all sizes in one bucket share a program.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from primlib.cl.codegen.runtime_dims import LONG
from primlib.cl.cores.contraction import VaryingAxis
from primlib.cl.plan import known_factor
from primlib.layout import MemoryDesc


class KnownSize(NamedTuple):
    """What a kernel's source may know of a dim's size. For a fixed dim, both numbers are the size itself."""

    unit: int  # the size is a multiple of this
    bucket: int
    varies: bool = False


@dataclass(frozen=True)
class Buckets:
    """Sizes up to `limit` count as just over `small`, and the others as just over `large`. Both are even."""

    limit: int
    small: int
    large: int
    has_vectors: bool = False  # whether kernels can use the factor that a `Dim` promises, for vectors along the dim

    def of(self, desc: MemoryDesc, dim: int) -> KnownSize:
        """A bucket lies one unit over a round number, so that it promises no more whole tiles than the size has."""
        size = desc.dims[dim]
        if dim not in desc.varying:
            return KnownSize(size, size)
        return self.bucket_of(size, known_factor(desc, dim) if self.has_vectors else 1)

    def bucket_of(self, size: int, unit: int = 1) -> KnownSize:
        """What is known of a varying size that is a multiple of `unit`."""
        return KnownSize(unit, (self.small if size <= self.limit else self.large) + unit, varies=True)


LENGTHS = Buckets(limit=LONG, small=64, large=1024, has_vectors=True)  # the rows or columns of a matrix
# A CPU's blocks suit any length. The bucket is the prime 1031, so that no layout's blocks seem to divide it.
ANY_LENGTH = Buckets(limit=0, small=1030, large=1030)
MATRICES = Buckets(limit=0, small=8, large=8)  # a batch dim of a matmul
IMAGES = Buckets(limit=3, small=2, large=32)  # the batch of a convolution
LINES = Buckets(limit=1024, small=256, large=16384)  # the pixels of one image


def varying_axes(**axes: Iterable[KnownSize]) -> tuple[VaryingAxis, ...]:
    """Those axes of a contraction that vary. Each axis is given as the dims whose product it is."""
    found = []
    for name, dims in axes.items():
        sizes = list(dims)
        if any(size.varies for size in sizes):
            unit = math.prod(size.unit for size in sizes)
            bucket = math.prod(size.bucket for size in sizes)
            found.append(VaryingAxis(name, unit, bucket))
    return tuple(found)
