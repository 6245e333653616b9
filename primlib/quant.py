"""How a tensor's scales or zero points are spread over it. Their values arrive at execution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from primlib.dtypes import DTYPES, FLOATS
from primlib.errors import InvalidArgument, check_choice, check_int, check_type
from primlib.layout import MAX_RANK, MemoryDesc
from primlib.tags import format_tag

TYPES = {"scales": FLOATS, "zero_points": tuple(name for name, dtype in DTYPES.items() if not dtype.is_float)}


@dataclass(frozen=True)
class Quant:
    """Values that vary along each dim whose bit is set in `mask`. `groups` neighbours on the last dims share one.

    `dtype` is f32 for scales and s32 for zero points, unless given.
    """

    mask: int = 0
    _: KW_ONLY
    dtype: str | None = None
    groups: Sequence[int] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.groups, (tuple, list)):
            raise InvalidArgument(f"groups is {self.groups!r}; it must list a size for each of the last dims")
        groups = tuple(check_int("a size in groups", size, 1) for size in self.groups)
        mask = check_int("mask", self.mask, 0, 2**MAX_RANK - 1)
        vars(self).update(mask=mask, groups=groups if any(size > 1 for size in groups) else ())

    def check(self, name: str, desc: MemoryDesc) -> None:
        if self.mask >> desc.ndim or len(self.groups) > desc.ndim:
            raise InvalidArgument(f"{name} has mask {self.mask} and groups {self.groups}; {desc} has {desc.ndim} dims")
        for dim, group in enumerate(self.group_sizes(desc.ndim)):
            if group > 1 and not self.mask >> dim & 1:
                raise InvalidArgument(
                    f"{name} has groups of {group} on dim {dim}; its mask, {self.mask}, needs that bit"
                )

    def group_sizes(self, ndim: int) -> tuple[int, ...]:
        return (*[1] * (ndim - len(self.groups)), *self.groups)

    def spread(self, dims: Sequence[Any]) -> tuple[Any, ...]:
        """How many values lie along each of a tensor's dims. The last group may be short."""
        counts = (size and (size + group - 1) // group for size, group in zip(dims, self.group_sizes(len(dims))))
        return tuple(count if self.mask >> dim & 1 else 1 for dim, count in enumerate(counts))

    def desc(self, dims: Sequence[Any]) -> MemoryDesc:
        """The argument that holds the values: row-major over the masked dims, or one element."""
        assert self.dtype
        return MemoryDesc(
            [count for dim, count in enumerate(self.spread(dims)) if self.mask >> dim & 1] or [1], self.dtype
        )


@dataclass(frozen=True)
class Transposed(Quant):
    """Another op's values, seen through a view. They are row-major over the masked dims in this `order`."""

    order: tuple[int, ...] = ()


def arrangement(quant: Quant, dims: Sequence[int]) -> MemoryDesc:
    """The values as a tensor with the rank of the one that they belong to."""
    assert quant.dtype
    order = quant.order if isinstance(quant, Transposed) else ()
    tag = format_tag((*(dim for dim in range(len(dims)) if dim not in order), *order), ())
    return MemoryDesc(quant.spread(dims), quant.dtype, tag)


class Quants(Mapping[str, Quant]):
    """The "scales" or "zero_points" of an Attr, by argument: frozen, and each with its type filled in."""

    def __init__(self, kind: str, given: Mapping[str, Quant]) -> None:
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise InvalidArgument(f"{kind} is {given!r}; it must map arguments' names to Quant")
        self._items = {}
        for name in sorted(given):
            dtype = check_type(f"{kind}[{name!r}]", given[name], Quant).dtype or TYPES[kind][0]
            self._items[name] = replace(given[name], dtype=check_choice(f"the dtype of {kind}", dtype, TYPES[kind]))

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
