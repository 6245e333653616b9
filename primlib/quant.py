"""How a tensor's scales or zero points are spread over it. Their values arrive at execution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

from primlib.block_scales import DST_TYPES, SCALE_TYPES
from primlib.dtypes import FLOATS, INT4
from primlib.errors import InvalidArgument, check_choice, check_int, check_type
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.tags import format_tag

# The types that scales and zero points may have. The first is the default.
TYPES = {"scales": (*FLOATS, "e8m0"), "zero_points": ("s32", "s8", "u8", *INT4)}


@dataclass(frozen=True)
class Quant:
    """How a tensor's scales or zero points vary: along each dim whose bit is set in `mask`.

    `Quant()` is one value for the whole tensor, and `Quant(mask=2)` one for each position on dim 1. `groups` has a size
    for each of the last dims, and that many neighbours share a value. `dtype` is f32 for scales and s32 for zero
    points, unless it is given.

    With `dynamic`, the primitive finds the scales of its dst, by the rule "mx" or "fp", and writes them.
    """

    mask: int = 0
    _: KW_ONLY
    dtype: str | None = None
    groups: Sequence[int] = ()
    dynamic: str | None = field(default=None, metadata={"saved_only_if_set": True})

    def __post_init__(self) -> None:
        if not isinstance(self.groups, (tuple, list)):
            raise InvalidArgument(f"groups is {self.groups!r}; it must list a size for each of the last dims")
        groups = tuple(check_int("a size in groups", size, 1) for size in self.groups)
        object.__setattr__(self, "groups", groups if any(size > 1 for size in groups) else ())
        object.__setattr__(self, "mask", check_int("mask", self.mask, 0, 2**MAX_RANK - 1))
        if self.dynamic is not None:
            needed = SCALE_TYPES[check_choice("dynamic", self.dynamic, SCALE_TYPES)]
            if self.dtype not in (None, needed):
                raise InvalidArgument(
                    f"dtype is {self.dtype!r}; dynamic scales by the rule {self.dynamic} are {needed}"
                )
            object.__setattr__(self, "dtype", needed)

    def check(self, name: str, desc: MemoryDesc) -> None:
        """Refuse a mask or groups that do not fit the tensor `desc`. `name` is what the error calls this Quant."""
        if self.mask >> desc.ndim or len(self.groups) > desc.ndim:
            raise InvalidArgument(f"{name} has mask {self.mask} and groups {self.groups}; {desc} has {desc.ndim} dims")
        for dim, group in enumerate(self.group_sizes(desc.ndim)):
            if group > 1 and not self._varies_along(dim):
                raise InvalidArgument(
                    f"{name} has groups of {group} on dim {dim}; its mask, {self.mask}, needs that bit"
                )
        if self.dynamic and self.mask != 2**desc.ndim - 1:
            raise InvalidArgument(f"{name} has mask {self.mask}; dynamic scales need every dim, {2**desc.ndim - 1}")
        if self.dynamic and desc.dtype not in DST_TYPES:
            raise InvalidArgument(f"dst is {desc.dtype}; dynamic scales need {' or '.join(DST_TYPES)}")

    def _varies_along(self, dim: int) -> bool:
        return bool(self.mask >> dim & 1)

    def group_sizes(self, ndim: int) -> tuple[int, ...]:
        """Return how many neighbours share a value along each of a tensor's dims."""
        ungrouped = (1,) * (ndim - len(self.groups))
        return (*ungrouped, *self.groups)

    def spread(self, dims: Sequence[Any]) -> tuple[Any, ...]:
        """Return how many values lie along each of a tensor's dims. The last group may be short."""
        counts: list[Any] = []
        for dim, (size, group) in enumerate(zip(dims, self.group_sizes(len(dims)))):
            if not self._varies_along(dim):
                counts.append(1)
            else:
                counts.append(None if size is None else (size + group - 1) // group)
        return tuple(counts)

    def desc(self, dims: Sequence[Any]) -> MemoryDesc:
        """Return the argument that holds the values: row-major over the masked dims, or one element."""
        assert self.dtype
        counts = [count for dim, count in enumerate(self.spread(dims)) if self._varies_along(dim)]
        return MemoryDesc(counts or [1], self.dtype)

    def repeated(self, values: np.ndarray, dims: Sequence[int]) -> np.ndarray:
        """Return each value repeated over its group. The values have the rank of their tensor, which has `dims`."""
        for dim, group in enumerate(self.group_sizes(len(dims))):
            if group > 1 and values.shape[dim] > 1:
                values = values.take(np.arange(dims[dim]) // group, dim)
        return values

    def largest_of_groups(self, elements: np.ndarray) -> np.ndarray:
        """Return the largest of a tensor's elements in each group."""
        for dim, group in enumerate(self.group_sizes(elements.ndim)):
            if group > 1:
                elements = np.maximum.reduceat(elements, range(0, elements.shape[dim], group), dim)
        return elements


@dataclass(frozen=True)
class Transposed(Quant):
    """The Quant of a tensor that is seen through a view. Its values are row-major over the masked dims in `order`."""

    order: tuple[int, ...] = ()


def arrangement(quant: Quant, dims: Sequence[int]) -> MemoryDesc:
    """Return the descriptor of the values as a tensor with the rank of the one that they belong to."""
    assert quant.dtype
    inner = quant.order if isinstance(quant, Transposed) else ()
    outer = [dim for dim in range(len(dims)) if dim not in inner]
    return MemoryDesc(quant.spread(dims), quant.dtype, format_tag((*outer, *inner), ()))


class Quants(Mapping[str, Quant]):
    """The "scales" or "zero_points" of an Attr, by argument: frozen, and each with its type filled in."""

    def __init__(self, kind: str, given: Mapping[str, Quant]) -> None:
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise InvalidArgument(f"{kind} is {given!r}; it must map arguments' names to Quant")
        self._items = {}
        for name in sorted(given):
            quant = check_type(f"{kind}[{name!r}]", given[name], Quant)
            if quant.dynamic and (kind, name) != ("scales", "dst"):
                raise InvalidArgument(f"{kind}[{name!r}] is dynamic; only the scales of dst can be")
            dtype = check_choice(f"the dtype of {kind}", quant.dtype or TYPES[kind][0], TYPES[kind])
            self._items[name] = replace(quant, dtype=dtype)

    def __getitem__(self, name: str) -> Quant:
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(tuple(self._items.items()))

    def __repr__(self) -> str:
        return repr(self._items)
