"""The random choices that problems are made of: sizes, types and layouts."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

from primlib.dtypes import DTYPES
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.tags import format_tag

T = TypeVar("T")

BLOCK = 24  # seeds: a loner, and then a kin
FLOATS = ("f32", "f32", "f32", "f32", "f32", "f16", "f16", "bf16", "bf16", "f64", "f8_e4m3", "f8_e5m2")
INTEGERS = ("s8", "u8", "s8", "u8", "s32")
TYPES = FLOATS + INTEGERS
SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7)
EDGES = tuple(
    size + step for size in (8, 8, 16, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096) for step in (-1, 0, 0, 1)
)
STYLES = ("any", "any", "plain", "plain", "channels_last", "channels_last", "channel_blocks")
ODD_STYLES = ("permuted", "blocked", "strided")


class Draw:
    """The choices behind one seed.

    A compile costs far more than a run, so most seeds belong to a kin. Its members make the same choices, and differ in
    `batch`, which kernels take as an argument. That holds only while the batch is the outermost dim and more than 1, so
    the other layouts, and dims of 0, are left to the loners.
    """

    def __init__(self, seed: int) -> None:
        block, self._member = divmod(seed, BLOCK)
        self.is_loner = not self._member
        self._is_large, self._is_deep = (self.is_loner and block % period == 7 for period in (8, 25))
        self._is_round = self.is_loner and block % 3 == 1  # whole vectors, which need not fill whole tiles
        self._random = random.Random(2 * block + self.is_loner).random  # the one method that Python keeps stable
        self._style = self.pick(STYLES + ODD_STYLES)
        self._mixing = self.pick([0, 0, 0.3, 1])  # the chance that a tensor has a layout of its own
        self._dtype = ""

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
        """Small, or beside the edge of a vector or a tile."""
        if self.is_loner and not least and self.chance(0.02):
            return 0
        sizes = self.pick([SMALL, EDGES, EDGES, range(1, 300)])
        if self._is_round and most >= 8:
            sizes = range(4, min(most, 200) + 1, 4) if sizes is SMALL else range(8, min(most, 200) + 1, 8)
        elif self._is_large:
            sizes = sizes if sizes is EDGES and most > 8 else range(1, most + 1)
            sizes = [size for size in sizes if min(most, 4096) <= 4 * size]
        return self.pick([size for size in sizes if least <= size <= most] or [max(1, least)])

    def batch(self, most: int = 4) -> int:
        """The outermost size, which a kin's members count up from."""
        return self.size(most) if self.is_loner else self.size(most) + self._member

    def budget(self, elements: int) -> int:
        """A kin has less for each image, as it has many. A large loner has enough to be blocked for caches."""
        return elements * 16 if self._is_large else elements if self.is_loner else elements // 4

    def sizes(self, rank: int, elements: int, least: int = 0) -> list[int]:
        """With a product of at most `elements`."""
        sizes = []
        for left in reversed(range(rank)):
            most = min(elements, int(2 * elements ** (1 / (left + 1)))) if self._is_large else elements // 2**left
            sizes.append(self.size(max(1, most), least))
            elements //= max(1, sizes[-1])
        return self.shuffled(sizes)

    def dims(self, lowest_rank: int = 1, highest_rank: int = MAX_RANK) -> list[int]:
        """A batch, and the rest."""
        rank = self.pick([rank for rank in (1, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6) if lowest_rank <= rank <= highest_rank])
        rank = min(highest_rank, rank + 6 * self._is_deep)
        elements = self.pick([60, 600, self.budget(2400), self.budget(10_000)])
        rest = self.sizes(rank - 1, elements)
        return [self.batch(4 if elements > 1000 and rest else self.budget(40 if rank > 2 else 520)), *rest]

    def broadcast(self, dims: Sequence[int]) -> list[int]:
        """`dims` with some of them 1."""
        share = self.pick([0, 0.5, 0.5, 1])
        return [1 if self.chance(share) else size for size in dims]

    def dtype(self, allowed: Sequence[str] = TYPES) -> str:
        """Mostly that of the problem's first tensor."""
        own = self.pick(allowed)
        self._dtype = self._dtype or own
        return self._dtype if self._dtype in allowed and self.chance(0.75) else own

    def tensor(self, dims: Sequence[int], types: Sequence[str] = TYPES, *, batched: bool = True) -> MemoryDesc:
        """Mostly in the problem's style of layout. `batched` says that the first dim is, or may be, the batch."""
        dtype, rank = self.dtype(types), len(dims)
        style = self.pick(STYLES + ODD_STYLES) if self.chance(self._mixing) else self._style
        if style in ("any", "plain") or (rank == 1 and style not in ODD_STYLES):
            return MemoryDesc(dims, dtype, "any" if style == "any" else None)
        if style not in ODD_STYLES:
            return MemoryDesc(dims, dtype, "axb" if style == "channels_last" else f"aBx{self.pick([8, 16, 16])}b")
        first = int(batched and not self.is_loner)  # the dims before it stay outermost and whole
        order = (*range(first), *self.shuffled(range(first, rank)))
        if style == "strided":
            return MemoryDesc(dims, dtype, strides=self._strides(dims, order))
        count = self.pick([1, 1, 2, 3]) if style == "blocked" and first < rank else 0
        blocks = [(self.integer(first, rank - 1), self.pick([2, 3, 4, 8, 16][: 6 - count])) for _ in range(count)]
        return MemoryDesc(dims, dtype, format_tag(order, tuple(blocks)))

    def weights(self, dims: Sequence[int], types: Sequence[str] = TYPES) -> MemoryDesc:
        """A tensor without a batch, whose layout is often left to the implementation."""
        desc = self.tensor(dims, types, batched=False)
        return desc.with_layout("any") if self.chance(0.3) else desc

    def source(self, dims: Sequence[int], types: Sequence[str] = TYPES) -> MemoryDesc:
        """An input that may repeat its values along a dim, by a stride of 0."""
        desc = self.tensor(dims, types)
        if not self.chance(0.04):
            return desc
        strides = list(MemoryDesc(dims).strides)
        strides[self.integer(0, len(dims) - 1)] = 0
        return MemoryDesc(dims, desc.dtype, strides=strides)

    def _strides(self, dims: Sequence[int], order: Sequence[int]) -> list[int]:
        strides, stride = [0] * len(dims), self.pick([1, 1, 1, 2])
        for dim in reversed(order):
            strides[dim] = stride
            stride = stride * max(1, dims[dim]) + self.pick([0, 0, 1, 4, 16])
        return strides


def is_float(desc: MemoryDesc) -> bool:
    return DTYPES[desc.dtype].is_float
