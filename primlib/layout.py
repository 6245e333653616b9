"""Memory descriptors: a tensor's logical dims, its storage type, and where each element lies."""

from __future__ import annotations

import contextlib
import functools
import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from primlib.dims import UNNAMED, Dim, Size, SymbolicSize, dims_of, estimate, evaluate, exact_quotient, upper_bound
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, NeedsFixedSize, check_choice, check_int, check_type
from primlib.tags import LETTERS, Blocks, format_tag, parse_tag

MAX_RANK = len(LETTERS)
MAX_ELEMENTS = 2**60

T = TypeVar("T")


class cached_property(functools.cached_property[T]):
    """A cached property without the lock that it has before Python 3.12, which a forked child could inherit held."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.lock = contextlib.nullcontext()


class Digit(NamedTuple):
    """One level of a layout: `coordinate[dim] // unit % size` steps through memory by `stride` elements.

    The layout `aBc8b` of dims (2, 16, 5) has the digits (0, 1, 2, 80), (1, 8, 2, 40), (2, 1, 5, 8) and (1, 1, 8, 1).
    """

    dim: int
    unit: int
    size: int
    stride: int


@dataclass(frozen=True, init=False, eq=False, repr=False)
class MemoryDesc:
    """A tensor's logical `dims`, `dtype` and layout: a tag, `"any"`, or `strides` in elements (default: row-major).

    Descriptors are equal when every element lies at the same place, however the layouts were spelled.

    A dim or a stride may be a `Dim` or an expression of Dims, and a dim may be None, which is a Dim without a name.
    Such a descriptor is *symbolic*: it has a layout, but no addresses until `at` gives it sizes. The result has integer
    dims, and remembers in `varying` which of them a kernel should take as arguments.

    A *packed* descriptor has a `packing`, and is read by one kind of kernel only. See `primlib.packed`.
    """

    dims: tuple[int, ...]  # ints wherever a planner sees them; `sizes` is the same with the type of symbolic dims
    dtype: str
    order: tuple[int, ...]  # the dims from outermost to innermost
    blocks: Blocks  # the inner blocks, which lie inside all of those
    block_strides: tuple[int, ...]  # between whole blocks, or between elements where a dim has none; empty for "any"
    is_symbolic: bool = False
    packing: Any = None
    _varying: tuple[tuple[int, Size | None], ...] = ()

    def __init__(
        self, dims: Sequence[Any], dtype: str = "f32", layout: str | None = None, strides: Sequence[Any] | None = None
    ) -> None:
        dims = _check_sizes("dims", dims)
        check_choice("dtype", dtype, DTYPES)
        order: tuple[int, ...] = tuple(range(len(dims)))
        blocks: Blocks = ()
        if strides is not None:
            strides = _check_strides(strides, dims, layout)
            order = _order_by_stride(dims, strides)
        elif layout is not None and check_type("layout", layout, str) != "any":
            order, blocks = parse_tag(layout, len(dims))
        fields = vars(self)  # the class is frozen
        fields.update(dims=dims, dtype=dtype, order=order, blocks=blocks)
        fields["is_symbolic"] = _has_symbols(dims) or _has_symbols(strides or ())
        fields["block_strides"] = () if layout == "any" else strides or self._dense_strides()
        if not self.is_symbolic and max(self.size, self.span) > MAX_ELEMENTS:
            raise InvalidArgument(f"{self} spans more than the limit of 2^60 elements")

    # Sizes

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> int:
        """The number of logical elements. It is symbolic if a dim is a `Dim`."""
        if self.is_symbolic and None in self.dims:
            raise self._needs_sizes()
        return math.prod(self.dims)

    @cached_property
    def nbytes(self) -> int:
        """The bytes that a memory with this descriptor needs, padding and gaps included."""
        if self.packing:
            return self.packing.storage.nbytes
        return (self.span * DTYPES[self.dtype].bits + 7) // 8

    @property
    def span(self) -> int:
        """The number of elements from the first to just past the last."""
        last = sum((digit.size - 1) * digit.stride for digit in self.digits)
        return last + 1 if self.size else 0

    @cached_property
    def padded_dims(self) -> tuple[int, ...]:
        """The dims, each rounded up to whole blocks."""
        if self.is_symbolic and None in self.dims:
            raise self._needs_sizes()
        if not self.blocks:
            return self.dims
        return tuple(count * self.block_size(dim) for dim, count in enumerate(self.block_counts))

    def block_size(self, dim: int) -> int:
        """Return how many neighbours along `dim` lie in one block: 1 if the dim has no blocks."""
        return math.prod(size for blocked, size in self.blocks if blocked == dim)

    @property
    def block_counts(self) -> tuple[int, ...]:
        """The number of blocks along each dim. The last one may be partly padding."""
        if not self.blocks:
            return self.dims
        block_sizes = map(self.block_size, range(self.ndim))
        return tuple((size + block - 1) // block for size, block in zip(self.dims, block_sizes))

    # The layout

    @property
    def layout(self) -> str | None:
        """The tag in letters, `"any"`, `"packed"`, or None for strides that no tag describes."""
        if self.packing:
            return "packed"
        if self.is_any:
            return "any"
        tag = format_tag(self.order, self.blocks)
        return tag if self == self.with_layout(tag) else None

    @cached_property
    def spelling(self) -> str | None:
        """The `layout` argument that gives exactly these strides, even on dims of size 1, or None if none does."""
        if self.is_any:
            return "any"
        return format_tag(self.order, self.blocks) if self.block_strides == self._dense_strides() else None

    @property
    def is_any(self) -> bool:
        """Whether the layout is left to the implementation."""
        return not self.block_strides

    @property
    def is_blocked(self) -> bool:
        """Whether strides alone cannot describe the layout."""
        if self.packing:
            return True
        if self.is_symbolic:
            return any(size > 1 for _, size in self.blocks)
        return self.padded_dims != self.dims or any(digit.unit > 1 for digit in self.digits)

    @property
    def is_dense(self) -> bool:
        """Whether the elements and the padding fill the span exactly."""
        if self.is_symbolic:
            return self.layout not in (None, "any")
        return self.span == math.prod(self.padded_dims) and not self.overlaps_itself

    @cached_property
    def is_row_major(self) -> bool:
        return self.placement == MemoryDesc(self.dims, self.dtype).placement

    @cached_property
    def overlaps_itself(self) -> bool:
        """Whether the strides may put two elements in one place, as a stride of 0 does.

        Of a symbolic descriptor only such a stride is known. The others are judged once it has sizes.
        """
        if self.is_symbolic:
            return any(stride == 0 and size not in (0, 1) for size, stride in zip(self.dims, self.block_strides))
        reach = 1
        for digit in reversed(self.digits):
            if digit.stride < reach:
                return True
            reach += (digit.size - 1) * digit.stride
        return False

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The distance between neighbours along each dim, or between whole blocks if the layout `is_blocked`."""
        if not self.blocks or self.is_symbolic or self.is_blocked:
            return self.block_strides
        steps = {digit.dim: digit.stride for digit in self.digits}
        return tuple(steps.get(dim, stride) for dim, stride in enumerate(self.block_strides))

    @cached_property
    def digits(self) -> tuple[Digit, ...]:
        """The layout's levels from outermost to innermost, without those of size 1."""
        if self.is_symbolic:
            raise self._needs_sizes()
        if self.is_any or not self.size:
            return ()
        levels = [level for level in self._levels() if level.size > 1]
        levels.sort(key=lambda level: level.stride)
        merged: list[Digit] = []
        for level in levels:
            inner = merged[-1] if merged else None
            if inner and inner.dim == level.dim and inner.stride * inner.size == level.stride:
                merged[-1] = inner._replace(size=inner.size * level.size)
            else:
                merged.append(level)
        return tuple(reversed(merged))

    def _levels(self) -> list[Digit]:
        """Return a digit for each inner block, and one for each dim that counts its whole blocks."""
        levels = []
        units = [1] * self.ndim
        stride = 1
        for dim, size in reversed(self.blocks):
            levels.append(Digit(dim, units[dim], size, stride))
            units[dim] *= size
            stride *= size
        for dim, (count, stride) in enumerate(zip(self.block_counts, self.block_strides)):
            levels.append(Digit(dim, units[dim], count, stride))
        return levels

    def _dense_strides(self) -> tuple[Any, ...]:
        if self.is_symbolic and None in self.dims:
            return (None,) * self.ndim
        strides = [0] * self.ndim
        stride = math.prod(size for _, size in self.blocks)
        counts = self.block_counts
        for dim in reversed(self.order):
            strides[dim] = stride
            stride *= counts[dim] or 1
        return tuple(strides)

    def offset(self, coordinates: Any) -> Any:
        """Return where an element lies, for integers, arrays or a kernel's indices. Dims of size 1 broadcast."""
        if self.packing:
            raise InvalidArgument(f"{self} is packed; its elements have no offsets")
        total = 0 * coordinates[0]
        for dim, unit, size, stride in self.digits:
            if self.dims[dim] > 1:
                value = coordinates[dim] // unit
                is_outermost = unit * size >= self.padded_dims[dim]
                total = total + (value if is_outermost else value % size) * stride
        return total

    # The same tensor in another layout

    def with_layout(self, layout: str | None) -> MemoryDesc:
        """Return these dims and this type in another layout. None is row-major."""
        desc = MemoryDesc(self.dims, self.dtype, layout)
        return desc._with(_varying=self._varying) if self._varying else desc

    def like(self, other: MemoryDesc) -> MemoryDesc:
        """Return these dims and this type, dense, in the order and blocks of `other`."""
        return self.with_layout("any" if other.is_any else format_tag(other.order, other.blocks))

    def dense(self) -> MemoryDesc:
        """Return these dims and this type in the same order and blocks, but without gaps, overlaps or packing."""
        return self.like(self)

    def packed(self, packing: Any) -> MemoryDesc:
        """Return these dims and this type in the packed layout of a `primlib.packed.Packing`."""
        return self.with_layout(None)._with(packing=packing)

    # Views: the same memory under other dims

    def permute(self, axes: Sequence[int]) -> MemoryDesc:
        """Return the view whose dim i is dim `axes[i]` of this one, as NumPy's `transpose` does."""
        axes = [check_int("an axis in axes", axis, 0) for axis in axes]
        if sorted(axes) != list(range(self.ndim)):
            raise InvalidArgument(f"axes is {axes}; it must name each dim of {self} once")
        if self.packing:
            raise InvalidArgument(f"{self} is packed; it has no views")
        return self._with(
            dims=tuple(self.dims[axis] for axis in axes),
            order=self.order if self.is_any else tuple(axes.index(dim) for dim in self.order),
            blocks=tuple((axes.index(dim), size) for dim, size in self.blocks),
            block_strides=() if self.is_any else tuple(self.block_strides[axis] for axis in axes),
            _varying=tuple(sorted((axes.index(dim), size) for dim, size in self._varying)),
        )

    def reshape(self, dims: Sequence[Size]) -> MemoryDesc | None:
        """Return the view with these dims over the same row-major sequence of elements.

        It is None if that needs a copy, because a block, a gap or a transpose is in the way.
        """
        plain = MemoryDesc(dims, self.dtype)
        if plain.size != self.size:
            raise InvalidArgument(f"dims is {plain.dims}; it must hold as many elements as {self}")
        if plain.dims == self.dims:
            return self
        if self.is_any:
            return plain.with_layout("any")
        if self.is_blocked and self.size:
            return None
        if not self.size or self.spelling == LETTERS[: self.ndim]:
            return plain
        strides = _reshaped_strides(self.sizes, self.strides, plain.sizes)
        return None if strides is None else _tidiest(MemoryDesc(dims, self.dtype, strides=strides))

    def slice(
        self, starts: Sequence[Size], dims: Sequence[Size], steps: Sequence[int] | None = None
    ) -> tuple[MemoryDesc, Size] | None:
        """Return the view of `dims[i]` elements from `starts[i]` in `steps[i]`, and its offset in elements.

        It is None if the layout is blocked. A symbolic slice is refused only if it lies outside at every size.
        """
        plain = MemoryDesc(dims, self.dtype)
        starts = _check_sizes("starts", starts)
        steps = [1] * self.ndim if steps is None else [check_int("a step", step, 1) for step in steps]
        if self.is_any:
            raise InvalidArgument(f"{self} has no layout yet; a slice needs one")
        if None in (*self.dims, *starts, *plain.dims):
            raise self._needs_sizes()
        if not len(starts) == len(steps) == plain.ndim == self.ndim:
            raise InvalidArgument(f"dims is {plain.dims}, from {starts} in steps {steps}; all need the rank of {self}")
        for start, count, step, size in zip(starts, plain.dims, steps, self.dims):
            room_after_last = size - 1 - (start + (count - 1) * step)
            if count != 0 and upper_bound(room_after_last) < 0:
                raise InvalidArgument(f"dims is {plain.dims}; from {starts} in steps of {steps} it must fit in {self}")
        if not plain.size:
            return plain, 0
        if self.is_blocked:
            return None
        strides = [stride if count == 1 else stride * step for stride, step, count in zip(self.strides, steps, dims)]
        offset = sum(stride * start for stride, start in zip(self.strides, starts))
        return _tidiest(MemoryDesc(dims, self.dtype, strides=strides)), offset

    # Symbolic and varying dims

    @property
    def sizes(self) -> tuple[Size, ...]:
        """The dims for arithmetic, with `UNNAMED` in place of None."""
        if not self.is_symbolic:
            return self.dims
        return tuple(UNNAMED if size is None else size for size in self.dims)

    @property
    def named_dims(self) -> tuple[Dim, ...]:
        """The Dims that the dims and strides depend on."""
        return dims_of(*self.dims, *self.block_strides) if self.is_symbolic else ()

    @property
    def varying(self) -> dict[int, Size | None]:
        """The dims whose size changes from call to call, each with the symbolic size that it came from, or None."""
        return dict(self._varying)

    def at(self, sizes: Mapping[str, int]) -> MemoryDesc:
        """Return this descriptor with each Dim at the size that `sizes` has for its name. Those dims are `varying`."""
        check_type("sizes", sizes, Mapping)  # type: ignore[type-abstract]
        if not self.is_symbolic:
            return self
        if None in self.dims:
            raise InvalidArgument(f"{self} has a dim of None, which sizes cannot name; use at_dims")
        dims = [evaluate(size, sizes) for size in self.dims]
        if min(dims) < 0:
            raise InvalidArgument(f"{self} has dims {tuple(dims)} at sizes {dict(sizes)}; none may be negative")
        if self.spelling and not self.is_any and not self.blocks and 0 < math.prod(dims) <= MAX_ELEMENTS:
            return self._dense_at(tuple(dims))
        strides = None if self.spelling else [evaluate(stride, sizes) for stride in self.block_strides]
        return self.at_dims(dims, strides)

    def _dense_at(self, dims: tuple[int, ...]) -> MemoryDesc:
        """What `at_dims` gives for a dense layout, without the checks. Each new size of a program asks for dozens."""
        varying = tuple((dim, size) for dim, size in enumerate(self.dims) if not isinstance(size, int))
        desc = self._with(dims=dims, is_symbolic=False, _varying=varying)
        vars(desc).update(block_strides=desc._dense_strides(), spelling=self.spelling)
        return desc

    def at_dims(self, dims: Sequence[int], strides: Sequence[int] | None = None) -> MemoryDesc:
        """Return this descriptor with each symbolic dim and stride taken from those given, without checking limits."""
        if len(dims) != self.ndim:
            raise InvalidArgument(f"dims is {tuple(dims)}; it needs the rank of {self}")
        if not self.is_symbolic:
            return self
        layout = self.spelling
        own_strides = None if layout else _filled(self.block_strides, strides or self.block_strides)
        desc = MemoryDesc(_filled(self.dims, dims), self.dtype, layout, own_strides)
        return desc.with_varying({dim: size for dim, size in enumerate(self.dims) if not isinstance(size, int)})

    def with_varying(self, varying: Mapping[int, Size | None] | Iterable[int]) -> MemoryDesc:
        """Return this descriptor with exactly these dims `varying`. A plain list of dims leaves them unnamed."""
        sources = varying if isinstance(varying, Mapping) else dict.fromkeys(varying)
        pairs = tuple((check_int("a varying dim", dim, 0, self.ndim - 1), sources[dim]) for dim in sorted(sources))
        if pairs and self.is_symbolic:
            raise self._needs_sizes()
        return self if pairs == self._varying else self._with(_varying=pairs)

    def fixed(self) -> MemoryDesc:
        """Return this descriptor with no dim `varying`, as a memory's is."""
        return self._fixed if self._varying else self

    @cached_property
    def _fixed(self) -> MemoryDesc:
        return self._with(_varying=())

    def _needs_sizes(self) -> NeedsFixedSize:
        dims = dims_of(*self.sizes, *self.block_strides)
        names = " and ".join(dim.name for dim in dims)
        return NeedsFixedSize(f"{self} has no size until its dims of {names} are known", dims)

    # A descriptor as a value

    @cached_property
    def placement(self) -> tuple[Any, ...]:
        """A key that is equal for descriptors that one memory can serve. It ignores `varying`, which `==` does not."""
        if self.packing:
            return self.dims, self.dtype, self.packing
        if not self.is_symbolic:
            return self.dims, self.dtype, self.is_any, self.digits
        if None in self.block_strides:
            return self.dims, self.dtype, self.order, self.blocks
        strides = tuple(stride for size, stride in zip(self.dims, self.block_strides) if size != 1)
        return self.dims, self.dtype, self.is_any, self.blocks, strides

    def __eq__(self, other: object) -> bool:
        return isinstance(other, MemoryDesc) and self.placement == other.placement and self._varying == other._varying

    def __hash__(self) -> int:
        return hash((self.placement, self._varying))

    def _with(self, **changes: Any) -> MemoryDesc:
        desc = object.__new__(MemoryDesc)
        vars(desc).update(self.__getstate__(), **changes)
        return desc

    def __getstate__(self) -> dict[str, Any]:
        """Return the fields, without the cached properties."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "order" not in state:  # version 0.1 had other names, and pickled its cached properties too
            state = {
                "dims": state["dims"],
                "dtype": state["dtype"],
                "order": state["_order"],
                "blocks": state["_blocks"],
                "block_strides": state["block_strides" if "block_strides" in state else "strides"],
                "is_symbolic": None in state["dims"],
                "packing": state.get("packing"),
            }
        vars(self).update(state)

    def __repr__(self) -> str:
        layout = f"packed_{self.packing}" if self.packing else self.spelling
        argument = repr(layout) if layout else f"strides={self.strides}"
        text = f"MemoryDesc({self.dims}, {self.dtype!r}, {argument})"
        return f"{text}.with_varying({self.varying})" if self._varying else text

    def __str__(self) -> str:
        """Write it as `8x64:f32:ab`. A symbolic size is `[length]`, and a varying one `[length=7]`."""
        layout = f"packed_{self.packing}" if self.packing else self.spelling
        dims = [_size_text(size) for size in self.dims]
        for dim, source in self._varying:
            if source is not None:
                dims[dim] = f"[{source}={dims[dim]}]"
        return f"{'x'.join(dims)}:{self.dtype}:{layout or 'strides=' + 'x'.join(map(_size_text, self.strides))}"


class RetiredDesc:
    """A class that pickles of version 0.1 name. Loading one gives a plain `MemoryDesc`."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__ = MemoryDesc  # type: ignore[assignment]
        self.__setstate__(state)


RuntimeDesc = RetiredDesc


def as_dims(sizes: Iterable[Size | None]) -> tuple[Any, ...]:
    """Return the sizes as a descriptor shows them: None for each that depends on an unnamed dim."""
    return tuple(None if isinstance(size, SymbolicSize) and UNNAMED in dims_of(size) else size for size in sizes)


def _has_symbols(sizes: Iterable[Size | None]) -> bool:
    return not set(map(type, sizes)) <= {int}


def _filled(sizes: Sequence[Size | None], values: Sequence[int]) -> list[int]:
    return [size if isinstance(size, int) else value for size, value in zip(sizes, values, strict=True)]


def _size_text(size: Size | None) -> str:
    return f"[{size}]" if isinstance(size, SymbolicSize) else str(size)


def _check_sizes(name: str, values: Any) -> tuple[Any, ...]:
    if not (isinstance(values, (tuple, list, range)) or getattr(values, "ndim", None) == 1):
        raise InvalidArgument(f"{name} is {values!r}; it must be a sequence of integers")
    if not 1 <= len(values) <= MAX_RANK:
        raise InvalidArgument(f"{name} {reprlib.repr(values)} has rank {len(values)}; it must be 1 to {MAX_RANK}")
    if not _has_symbols(values) and min(values) >= 0 and max(values) <= MAX_ELEMENTS:
        return tuple(values)
    return as_dims(_check_size(f"{name}[{axis}]", value) for axis, value in enumerate(values))


def _check_size(name: str, value: Any) -> Size | None:
    if isinstance(value, SymbolicSize):
        if upper_bound(value) < 0:
            raise InvalidArgument(f"{name} is {value}, which is negative at every size; it must be at least 0")
        return value
    return None if value is None else check_int(name, value, 0, MAX_ELEMENTS)


def _check_strides(strides: Any, dims: tuple[Any, ...], layout: str | None) -> tuple[Any, ...]:
    strides = _check_sizes("strides", strides)
    if None in strides:
        raise InvalidArgument(f"strides[{strides.index(None)}] is None; it must be an integer, or depend on named dims")
    if layout is not None:
        raise InvalidArgument(f"layout is {layout!r} and strides is {strides}; give only one of them")
    if len(strides) != len(dims):
        raise InvalidArgument(f"strides is {strides}; it needs one value for each of dims {dims}")
    return strides


def _order_by_stride(dims: Sequence[Size | None], strides: Sequence[Size]) -> tuple[int, ...]:
    """Return the dims from the longest stride to the shortest. Among equals, dims of size 1 go inside."""
    lengths = [estimate(stride) for stride in strides]
    return tuple(sorted(range(len(dims)), key=lambda dim: (-lengths[dim], dims[dim] == 1)))


def _tidiest(desc: MemoryDesc) -> MemoryDesc:
    """Return an equal descriptor that is spelled with a tag, if there is one."""
    dense = desc.dense()
    return dense if dense == desc else desc


def _reshaped_strides(old_dims: Sequence[Size], old_strides: Sequence[Size], dims: Sequence[Size]) -> list[Size] | None:
    """Return the strides that give `dims` the row-major sequence of the old elements, or None if there are none."""
    runs = _runs(old_dims, old_strides)
    strides: list[Size] = [1] * len(dims)
    next_stride: Size = 1
    for dim in reversed(range(len(dims))):
        if dims[dim] == 1:
            strides[dim] = next_stride
            continue
        length, strides[dim] = runs.pop()
        rest = exact_quotient(length, dims[dim])
        if rest is None:
            return None
        next_stride = strides[dim] * dims[dim]
        if rest != 1:
            runs.append((rest, next_stride))
    # No address depends on a dim of size 1, but `order` does. Leading ones, such as a batch of 1, go outermost.
    outermost = max((stride * size for stride, size in zip(strides, dims)), key=estimate)
    for dim, size in enumerate(dims):
        if size != 1:
            break
        strides[dim] = outermost
    return strides


def _runs(dims: Sequence[Size], strides: Sequence[Size]) -> list[tuple[Size, Size]]:
    """Merge neighbouring dims into runs of evenly spaced elements, and return the length and the stride of each."""
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(dims, strides):
        if size == 1:
            continue
        if runs and runs[-1][1] == size * stride:
            runs[-1] = runs[-1][0] * size, stride
        else:
            runs.append((size, stride))
    return runs
