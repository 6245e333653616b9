"""The same elements under other dims: swapped, merged, split, or with dims of size 1 added."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primlib.layout import MemoryDesc
from primlib.tags import format_tag


@dataclass(frozen=True)
class View:
    """A change of dims, written with letters. Each dim is a row-major group of letters, and "" is a dim of size 1.

    `View(("o", "h", "w"), ("hw", "o", ""))` turns dims (8, 3, 5) into (15, 8, 1).
    """

    before: Sequence[str]
    after: Sequence[str]
    sizes: Mapping[str, Any] = field(default_factory=dict)  # of the letters that share a dim

    def __post_init__(self) -> None:
        # A string is one letter for each dim. As a tuple it is searched for whole dims rather than for substrings.
        object.__setattr__(self, "before", tuple(self.before))
        object.__setattr__(self, "after", tuple(self.after))

    @property
    def inverse(self) -> View:
        return View(self.after, self.before, self.sizes)

    def dims(self, dims: Sequence[Any]) -> list[int]:
        """Return the dims after the change, given those before it."""
        sizes = self._letter_sizes(dims)
        return [math.prod(sizes[part] for part in _parts([group], self.before)) for group in self.after]

    def _letter_sizes(self, dims: Sequence[Any]) -> dict[str, Any]:
        return {**self.sizes, **dict(zip(self.before, dims))}

    def axes(self, axes: Sequence[int]) -> list[int]:
        """Return the dims after the change that hold a part of these dims before it."""
        letters = set("".join(self.before[axis] for axis in axes))
        return [axis for axis, group in enumerate(self.after) if letters & set(group)]

    def desc(self, desc: MemoryDesc) -> MemoryDesc | None:
        """Return the descriptor after the change, or None if a block or a gap is in the way."""
        dims = self.dims(desc.sizes)
        if desc.is_any:
            return MemoryDesc(dims, desc.dtype, "any")
        if not desc.size:
            return MemoryDesc(dims, desc.dtype)
        if self.before == self.after:
            return desc
        if desc.packing:
            return None
        return self._blocked_desc(desc) if desc.blocks else self._strided_desc(desc)

    def _strided_desc(self, desc: MemoryDesc) -> MemoryDesc | None:
        """Split the dims that do not stay whole, put the parts in their new order, and merge them."""
        sizes = self._letter_sizes(desc.dims)
        old_parts = _parts(self.before, self.after)
        split = desc.reshape([sizes[part] for part in old_parts])
        assert split is not None  # strides can express any split
        moved = split.permute([old_parts.index(part) for part in _parts(self.after, self.before)])
        return moved.reshape(self.dims(desc.dims))

    def _blocked_desc(self, desc: MemoryDesc) -> MemoryDesc | None:
        """View the grid of whole blocks, and put the blocks back in. A dim that has blocks must stay whole."""
        blocks = []
        for dim, size in desc.blocks:
            group = self.before[dim]
            if not group or group not in self.after:
                return None
            blocks.append((self.after.index(group), size))
        grid = MemoryDesc(desc.block_counts, desc.dtype, format_tag(desc.order, ()))
        viewed = self._strided_desc(grid)
        if viewed is None:
            return None
        return MemoryDesc(self.dims(desc.dims), desc.dtype, format_tag(viewed.order, tuple(blocks)))

    def masked(self, mask: int) -> tuple[int, ...] | None:
        """Return the dims after the change that number the same values as the dims in `mask`, outermost first.

        It is None if no dims do, because a dim in `mask` merges with one that is not.
        """
        axes = [axis for axis in range(len(self.before)) if mask >> axis & 1]
        letters = "".join(self.before[axis] for axis in axes)
        order = tuple(sorted(self.axes(axes), key=lambda axis: letters.find(self.after[axis])))
        return order if "".join(self.after[axis] for axis in order) == letters else None


def _parts(groups: Sequence[str], others: Sequence[str]) -> list[str]:
    """Return each group whole if it is among the `others` too, and else its letters."""
    parts = []
    for group in groups:
        parts += [group] if group and group in others else list(group)
    return parts
