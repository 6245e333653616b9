"""Memory descriptors: logical dims, a storage type, and where each element lies."""

from __future__ import annotations

import contextlib
import functools
import math
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_choice, check_int, check_type
from primlib.tags import LETTERS, Blocks, format_tag, parse_tag

MAX_RANK = len(LETTERS)
MAX_ELEMENTS = 2**60


T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """Without the lock that it has before Python 3.12, which a forked child could inherit held."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.lock = contextlib.nullcontext()


class Digit(NamedTuple):
    """One level of a layout: `coordinate[dim] // unit % size` steps through memory by `stride` elements."""

    dim: int
    unit: int
    size: int
    stride: int


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MemoryDesc:
    """A tensor's logical `dims`, `dtype` and layout: a tag, `"any"`, or `strides` in elements (default: row-major).

    Descriptors are equal when every element lies at the same place, however the layouts were spelled.
    A dim of None is known only at execution.
    """

    dims: tuple[int, ...]
    dtype: str
    block_strides: tuple[int, ...]  # between whole blocks, or elements where a dim has none; empty for "any"
    _order: tuple[int, ...]
    _blocks: Blocks
    packing: ClassVar[Any] = None  # a packed layout's recipe

    def __new__(cls, dims: Any = (), dtype: Any = "f32", layout: Any = None, strides: Any = None) -> MemoryDesc:
        is_open = cls is MemoryDesc and isinstance(dims, (tuple, list)) and any(size is None for size in dims)
        return super().__new__(RuntimeDesc if is_open else cls)

    def __init__(
        self, dims: Sequence[Any], dtype: str = "f32", layout: str | None = None, strides: Sequence[int] | None = None
    ) -> None:
        dims = _check_sizes("dims", dims)
        check_choice("dtype", dtype, DTYPES)
        order: tuple[int, ...] = tuple(range(len(dims)))
        blocks: Blocks = ()
        if strides is not None:
            given = _check_sizes("strides", strides)
            if layout is not None:
                raise InvalidArgument(f"layout is {layout!r} and strides is {given}; give only one of them")
            if len(given) != len(dims):
                raise InvalidArgument(f"strides is {given}; it needs one value for each of dims {dims}")
            order = tuple(sorted(order, key=lambda dim: (-given[dim], dims[dim] == 1)))
        elif layout is not None and check_type("layout", layout, str) != "any":
            order, blocks = parse_tag(layout, len(dims))
        vars(self).update(dims=dims, dtype=dtype, _order=order, _blocks=blocks)
        vars(self)["block_strides"] = () if layout == "any" else self._dense_strides() if strides is None else given
        if max(self.size, self.span) > MAX_ELEMENTS:
            raise InvalidArgument(f"{self} spans more than the limit of 2^60 elements")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle without `block_strides` has them under the name `strides`."""
        vars(self).update(state)
        if "block_strides" not in state:
            vars(self)["block_strides"] = state["strides"]
            if self._blocks and None not in self.dims:
                del vars(self)["strides"]

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        """The number of logical elements."""
        return math.prod(self.dims)

    @cached_property
    def nbytes(self) -> int:
        """The bytes that a memory with this descriptor needs, padding and gaps included."""
        return (self.span * DTYPES[self.dtype].bits + 7) // 8

    @property
    def layout(self) -> str | None:
        """The tag in letters, `"any"`, or None for strides that no tag describes."""
        if self.is_any:
            return "any"
        tag = format_tag(self._order, self._blocks)
        return tag if self == self.with_layout(tag) else None

    @property
    def is_any(self) -> bool:
        return not self.block_strides

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """Between elements; between whole blocks if the layout `is_blocked`."""
        if not self._blocks or self.is_blocked:
            return self.block_strides
        steps = {digit.dim: digit.stride for digit in self.digits}
        return tuple(steps.get(dim, stride) for dim, stride in enumerate(self.block_strides))

    @cached_property
    def padded_dims(self) -> tuple[int, ...]:
        return tuple(size + -size % self._block(dim) for dim, size in enumerate(self.dims))

    @cached_property
    def digits(self) -> tuple[Digit, ...]:
        """The layout's levels from outermost to innermost, without those of size 1."""
        if self.is_any or not self.size:
            return ()
        levels, units, stride = [], [1] * self.ndim, 1
        for dim, size in reversed(self._blocks):
            levels.append(Digit(dim, units[dim], size, stride))
            units[dim] *= size
            stride *= size
        for dim, (unit, stride) in enumerate(zip(units, self.block_strides)):
            levels.append(Digit(dim, unit, self.padded_dims[dim] // unit, stride))
        merged: list[Digit] = []
        for level in sorted((level for level in levels if level.size > 1), key=lambda level: level.stride):
            if merged and merged[-1].dim == level.dim and merged[-1].stride * merged[-1].size == level.stride:
                merged[-1] = merged[-1]._replace(size=merged[-1].size * level.size)
            else:
                merged.append(level)
        return tuple(reversed(merged))

    @property
    def span(self) -> int:
        """Elements from the first to just past the last."""
        return 1 + sum((digit.size - 1) * digit.stride for digit in self.digits) if self.size else 0

    @cached_property
    def overlaps_itself(self) -> bool:
        """Whether the strides may put two elements in one place, as a stride of 0 does."""
        reach = 1
        for digit in reversed(self.digits):
            if digit.stride < reach:
                return True
            reach += (digit.size - 1) * digit.stride
        return False

    @property
    def is_dense(self) -> bool:
        """Whether the elements and the padding fill the span exactly."""
        return self.span == math.prod(self.padded_dims) and not self.overlaps_itself

    @cached_property
    def _is_row_major(self) -> bool:
        return self == MemoryDesc(self.dims, self.dtype)

    def offset(self, coordinates: Any) -> Any:
        """Where an element lies, for integers, arrays or symbolic indices. Dims of size 1 broadcast."""
        total = 0 * coordinates[0]
        for dim, unit, size, stride in self.digits:
            if self.dims[dim] > 1:
                value = coordinates[dim] // unit
                total = total + (value % size if unit * size < self.padded_dims[dim] else value) * stride
        return total

    def with_layout(self, layout: str) -> MemoryDesc:
        return MemoryDesc(self.dims, self.dtype, layout)

    def like(self, other: MemoryDesc) -> MemoryDesc:
        """These dims and type, dense, in the order and blocks of `other`."""
        return self.with_layout("any" if other.is_any else format_tag(other._order, other._blocks))

    @property
    def is_blocked(self) -> bool:
        """Whether strides alone cannot describe the layout."""
        return self.padded_dims != self.dims or any(digit.unit > 1 for digit in self.digits)

    def _block(self, dim: int) -> int:
        return math.prod(size for blocked, size in self._blocks if blocked == dim)

    def _dense_strides(self) -> tuple[int, ...]:
        strides, stride = [0] * self.ndim, math.prod(size for _, size in self._blocks)
        for dim in reversed(self._order):
            strides[dim] = stride
            stride *= max(1, self.padded_dims[dim] // self._block(dim))
        return tuple(strides)

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.dims, self.dtype, self.is_any, self.digits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def _spelling(self) -> str | None:
        if self.is_any:
            return "any"
        return format_tag(self._order, self._blocks) if self.block_strides == self._dense_strides() else None

    def __repr__(self) -> str:
        layout = repr(self._spelling()) if self._spelling() else f"strides={self.strides}"
        return f"MemoryDesc({self.dims}, {self.dtype!r}, {layout})"

    def __str__(self) -> str:
        layout = self._spelling() or "strides=" + "x".join(map(str, self.strides))
        return f"{'x'.join(map(str, self.dims))}:{self.dtype}:{layout}"


class RuntimeDesc(MemoryDesc):
    """A descriptor with dims of None. It has a layout, but no size and no addresses."""

    _arguments: tuple[Any, ...]
    overlaps_itself = False  # until its dims are known

    def __init__(
        self, dims: Sequence[Any], dtype: str = "f32", layout: str | None = None, strides: Sequence[int] | None = None
    ) -> None:
        model = MemoryDesc([2 if size is None else size for size in dims], dtype, layout, strides)
        spelling = (model._spelling(), None) if strides is None else (None, model.strides)
        steps = model.strides if strides is not None else (None,) * len(model.strides)
        vars(self).update(
            dims=tuple(None if size is None else known for size, known in zip(dims, model.dims)),
            dtype=dtype,
            strides=steps,
            block_strides=steps,
            _order=model._order,
            _blocks=model._blocks,
            _arguments=spelling,
        )

    def at(self, dims: Sequence[int]) -> MemoryDesc:
        """This descriptor, with each None replaced from `dims`."""
        filled = [given if size is None else size for size, given in zip(self.dims, dims, strict=True)]
        return MemoryDesc(filled, self.dtype, *self._arguments)

    @property
    def size(self) -> NoReturn:
        raise InvalidArgument(f"{self} has no size until its dims of None are known")

    padded_dims = size

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        return self.dims, self.dtype, self._arguments

    def _spelling(self) -> str | None:
        return self._arguments[0]


def _check_sizes(name: str, values: Any) -> tuple[int, ...]:
    if not (isinstance(values, (tuple, list, range)) or getattr(values, "ndim", None) == 1):
        raise InvalidArgument(f"{name} is {values!r}; it must be a sequence of integers")
    if not 1 <= len(values) <= MAX_RANK:
        raise InvalidArgument(f"{name} {reprlib.repr(values)} has rank {len(values)}; it must be 1 to {MAX_RANK}")
    return tuple(check_int(f"{name}[{axis}]", value, 0, MAX_ELEMENTS) for axis, value in enumerate(values))
