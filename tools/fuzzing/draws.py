"""The random choices that problems are made of: sizes, types and layouts."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

from primlib.dtypes import DTYPES
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.tags import format_tag

T = TypeVar("T")

BLOCK_SEEDS = 24  # each block of this many seeds has one that stands alone, and then a series
# A choice that a list repeats is drawn more often.
FLOATS = ("f32", "f32", "f32", "f32", "f32", "f16", "f16", "bf16", "bf16", "f64", "f8_e4m3", "f8_e5m2")
INTEGERS = ("s8", "u8", "s8", "u8", "s32")
TYPES = FLOATS + INTEGERS
SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7)
TILE_SIZES = (8, 8, 16, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096)
EDGES = tuple(size + step for size in TILE_SIZES for step in (-1, 0, 0, 1))
STYLES = ("any", "any", "plain", "plain", "channels_last", "channels_last", "channel_blocks")  # of layout
ODD_STYLES = ("permuted", "blocked", "strided")
CHANNEL_BLOCKS = (8, 8, 2, 3, 16, 16, 16, 4, 12, 16, 24, 32)  # a repeated size is drawn more often


class Draw:
    """The choices behind one seed.

    A compile costs far more than a run, so most seeds belong to a series. Its members make the same choices, and differ
    only in the batch, which kernels take as an argument. They share programs only while the batch is the outermost dim
    and more than 1, so other layouts, and dims of 0, are left to the seeds that stand alone.
    """

    def __init__(self, seed: int) -> None:
        block, self._place_in_series = divmod(seed, BLOCK_SEEDS)
        self.is_standalone = self._place_in_series == 0
        self._is_large = self.is_standalone and block % 8 == 7  # large enough to be blocked for caches
        self._has_high_rank = self.is_standalone and block % 25 == 7
        self._has_whole_vectors = self.is_standalone and block % 3 == 1  # which need not fill whole tiles
        stream = 2 * block + 1 if self.is_standalone else 2 * block
        self._random = random.Random(stream).random  # the one method whose results Python keeps across versions
        self._style = self.pick(STYLES + ODD_STYLES)
        self._mixing = self.pick([0, 0, 0.3, 1])  # the chance that a tensor has a style of its own
        self._first_dtype = ""

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def integer(self, low: int, high: int) -> int:
        return low + int(self._random() * (high + 1 - low))

    def pick(self, choices: Iterable[T]) -> T:
        listed = list(choices)
        return listed[self.integer(0, len(listed) - 1)]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random())

    def size(self, most: int, least: int = 0) -> int:
        """Draw a size from `least` to `most`. It is mostly small, or beside the edge of a vector or a tile."""
        if self.is_standalone and not least and self.chance(0.02):
            return 0
        sizes = self.pick([SMALL, EDGES, EDGES, range(1, 300)])
        if self._has_whole_vectors and most >= 8:
            lanes = 4 if sizes is SMALL else 8
            sizes = range(lanes, min(most, 200) + 1, lanes)
        elif self._is_large:
            if sizes is not EDGES or most <= 8:
                sizes = range(1, most + 1)
            sizes = [size for size in sizes if 4 * size >= min(most, 4096)]
        allowed = [size for size in sizes if least <= size <= most]
        return self.pick(allowed or [max(1, least)])

    def batch(self, most: int = 4) -> int:
        """Draw the outermost size. The members of a series count up from one that is at most `most`."""
        return self.size(most) + self._place_in_series

    def budget(self, elements: int) -> int:
        """Scale a number of elements for this seed. A series has fewer for each image, since its batch grows."""
        if self._is_large:
            return elements * 16
        return elements if self.is_standalone else elements // 4

    def sizes(self, rank: int, elements: int, least: int = 0) -> list[int]:
        """Draw `rank` sizes whose product is at most `elements`."""
        sizes = []
        for still_to_draw in reversed(range(rank)):
            if self._is_large:
                even_share = elements ** (1 / (still_to_draw + 1))
                most = min(elements, int(2 * even_share))
            else:
                most = elements // 2**still_to_draw
            sizes.append(self.size(max(1, most), least))
            elements //= max(1, sizes[-1])
        return self.shuffled(sizes)

    def dims(self, lowest_rank: int = 1, highest_rank: int = MAX_RANK) -> list[int]:
        """Draw the dims of a tensor, the first of which is the batch."""
        rank = self.pick([rank for rank in (1, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6) if lowest_rank <= rank <= highest_rank])
        if self._has_high_rank:
            rank = min(highest_rank, rank + 6)
        elements = self.pick([60, 600, self.budget(2400), self.budget(10_000)])
        item = self.sizes(rank - 1, elements)
        if item and elements > 1000:
            return [self.batch(4), *item]
        return [self.batch(self.budget(40 if rank > 2 else 520)), *item]

    def broadcast(self, dims: Sequence[int]) -> list[int]:
        """Return `dims` with some of them set to 1."""
        share = self.pick([0, 0.5, 0.5, 1])
        return [1 if self.chance(share) else size for size in dims]

    def dtype(self, allowed: Sequence[str] = TYPES) -> str:
        """Draw a type, which is mostly that of the problem's first tensor."""
        drawn = self.pick(allowed)
        self._first_dtype = self._first_dtype or drawn
        return self._first_dtype if self._first_dtype in allowed and self.chance(0.75) else drawn

    def tensor(self, dims: Sequence[int], types: Sequence[str] = TYPES, *, batched: bool = True) -> MemoryDesc:
        """Draw a type, and a layout that is mostly of the problem's style. If `batched`, dim 0 may be the batch."""
        dtype = self.dtype(types)
        style = self.pick(STYLES + ODD_STYLES) if self.chance(self._mixing) else self._style
        if style in ODD_STYLES:
            return self._odd_tensor(dims, dtype, style, keeps_batch=batched and not self.is_standalone)
        if style == "any":
            return MemoryDesc(dims, dtype, "any")
        if style == "plain" or len(dims) == 1:
            return MemoryDesc(dims, dtype)
        if style == "channels_last":
            return MemoryDesc(dims, dtype, "axb")
        return MemoryDesc(dims, dtype, self.channel_blocks())

    def channel_blocks(self) -> str:
        """Draw a layout such as aBx16b."""
        return f"aBx{self.pick(CHANNEL_BLOCKS)}b"

    def _odd_tensor(self, dims: Sequence[int], dtype: str, style: str, keeps_batch: bool) -> MemoryDesc:
        """Draw a layout in any order of dims. If `keeps_batch`, dim 0 stays outermost and has no blocks."""
        rank = len(dims)
        first_free = 1 if keeps_batch else 0
        order = (*range(first_free), *self.shuffled(range(first_free, rank)))
        if style == "strided":
            return MemoryDesc(dims, dtype, strides=self._strides_with_gaps(dims, order))
        count = self.pick([1, 1, 2, 3]) if style == "blocked" and first_free < rank else 0
        block_sizes = [2, 3, 4, 8, 16][: 6 - count]  # more blocks are smaller, or their padding would be huge
        blocks = tuple((self.integer(first_free, rank - 1), self.pick(block_sizes)) for _ in range(count))
        return MemoryDesc(dims, dtype, format_tag(order, blocks))

    def weights(self, dims: Sequence[int], types: Sequence[str] = TYPES) -> MemoryDesc:
        """Draw a tensor without a batch, whose layout is often left to the implementation."""
        desc = self.tensor(dims, types, batched=False)
        return desc.with_layout("any") if self.chance(0.3) else desc

    def source(self, dims: Sequence[int], types: Sequence[str] = TYPES) -> MemoryDesc:
        """Draw an input, which may repeat its values along a dim by a stride of 0."""
        desc = self.tensor(dims, types)
        if not self.chance(0.04):
            return desc
        strides = list(MemoryDesc(dims).strides)
        strides[self.integer(0, len(dims) - 1)] = 0
        return MemoryDesc(dims, desc.dtype, strides=strides)

    def _strides_with_gaps(self, dims: Sequence[int], order: Sequence[int]) -> list[int]:
        strides = [0] * len(dims)
        stride = self.pick([1, 1, 1, 2])
        for dim in reversed(order):
            strides[dim] = stride
            stride = stride * max(1, dims[dim]) + self.pick([0, 0, 1, 4, 16])
        return strides


def is_float(desc: MemoryDesc) -> bool:
    return DTYPES[desc.dtype].is_float
