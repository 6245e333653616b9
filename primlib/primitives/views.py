"""The same elements under other dims: swapped, merged, split, or with dims of size 1 added."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primlib.layout import MemoryDesc
from primlib.tags import format_tag


@dataclass(frozen=True)
class View:
    """Each dim is a row-major group of letters, so ("o", "h", "w") to ("hw", "o", "") merges, swaps and adds one."""

    before: Sequence[str]
    after: Sequence[str]
    sizes: Mapping[str, Any] = field(default_factory=dict)  # of the letters that share a dim

    @property
    def inverse(self) -> View:
        return View(self.after, self.before, self.sizes)

    def dims(self, dims: Sequence[Any]) -> list[int]:
        sizes = {**self.sizes, **dict(zip(self.before, dims))}
        return [math.prod(sizes[letter] for letter in group) for group in self.after]

    def axes(self, axes: Sequence[int]) -> list[int]:
        """The dims that hold a part of these."""
        letters = set("".join(self.before[axis] for axis in axes))
        return [axis for axis, group in enumerate(self.after) if letters & set(group)]

    def desc(self, desc: MemoryDesc) -> MemoryDesc | None:
        """None if no descriptor says where the elements lie: a block or a gap is in the way."""
        dims = self.dims(desc.sizes)
        if desc.is_any or not desc.size:
            return MemoryDesc(dims, desc.dtype, "any" if desc.is_any else None)
        if tuple(self.before) == tuple(self.after):
            return desc
        blocks = [(self.before[dim], size) for dim, size in desc._blocks]
        if desc.packing or any(not group or group not in self.after for group, _ in blocks):
            return None
        sizes, steps = {**self.sizes, **dict(zip(self.before, desc.dims))}, {}
        for group, stride in zip(self.before, desc.block_strides):
            for letter in reversed(group):
                steps[letter], stride = stride, stride * sizes[letter]
        strides = []
        for group in self.after:
            letters = [letter for letter in group if sizes[letter] > 1] or list(group[-1:])
            if any(steps[outer] != steps[inner] * sizes[inner] for outer, inner in itertools.pairwise(letters)):
                return None
            strides.append(steps[letters[-1]] if letters else 1)
        tag = format_tag(
            tuple(sorted(range(len(dims)), key=lambda dim: -strides[dim])),
            tuple((self.after.index(group), size) for group, size in blocks),
        )
        dense = MemoryDesc(dims, desc.dtype, tag)
        strided = dense if blocks else MemoryDesc(dims, desc.dtype, strides=strides)
        return dense if strided == dense else strided

    def masked(self, mask: int) -> tuple[int, ...] | None:
        """The dims that number the same values as those in `mask` do, outermost first, if there are any."""
        axes = [axis for axis in range(len(self.before)) if mask >> axis & 1]
        letters = "".join(self.before[axis] for axis in axes)
        order = tuple(sorted(self.axes(axes), key=lambda axis: letters.find(self.after[axis])))
        return order if "".join(self.after[axis] for axis in order) == letters else None
