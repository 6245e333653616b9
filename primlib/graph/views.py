"""Ops that only graphs have. No kernel computes them: lowering turns them into strides, copies and numbers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

from primlib.dims import Size, SymbolicSize, bounds, evaluate
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output

Located = tuple[MemoryDesc, Size]  # a descriptor, and its offset in bytes


@dataclass(frozen=True)
class ViewOp(Op):
    """dst is some or all of the elements of src under other dims. No data moves where strides can express that."""

    src: MemoryDesc
    dst: MemoryDesc

    arguments = (Input("src"), Output("dst"))
    takes_s64 = True

    def locate(self, src: MemoryDesc) -> Located | None:
        """Where dst lies inside a src of this layout, at every size, or None if strides cannot say."""
        if self.dst.size == 0:
            return MemoryDesc(self.dst.dims, src.dtype), 0
        return None if src.is_blocked else self._locate_strided(src)

    def _locate_strided(self, src: MemoryDesc) -> Located | None:
        raise NotImplementedError

    def _require(self, condition: bool, rule: str) -> None:
        if not condition or self.src.dtype != self.dst.dtype:
            raise InvalidArgument(f"src is {self.src} and dst is {self.dst}; they need one type, and {rule}")


@dataclass(frozen=True)
class TransposeView(ViewOp):
    _: KW_ONLY
    order: Sequence[int]  # for each dim of dst, the dim of src

    def validate(self) -> Changes:
        order = tuple(check_int("an axis in order", axis, 0) for axis in self.order)
        is_permutation = sorted(order) == list(range(self.src.ndim))
        self._require(is_permutation and self.dst.dims == tuple(self.src.dims[i] for i in order), f"the order {order}")
        return {"order": order}

    def _locate_strided(self, src: MemoryDesc) -> Located:
        return src.permute(self.order), 0


@dataclass(frozen=True)
class ReshapeView(ViewOp):
    def validate(self) -> None:
        self._require(self.src.size == self.dst.size, "the same number of elements")

    def _locate_strided(self, src: MemoryDesc) -> Located | None:
        desc = src.reshape(self.dst.dims)
        return None if desc is None else (desc, 0)


@dataclass(frozen=True)
class SliceView(ViewOp):
    """Along each dim, dst has the elements of src from `starts` on, `steps` apart.

    A slice with symbolic sizes is refused here only if it fits at no size. `check_at` judges it at given sizes.
    """

    _: KW_ONLY
    starts: Sequence[Size]
    steps: Sequence[int]

    def validate(self) -> Changes:
        starts = tuple(check_size("a start", start) for start in self.starts)
        steps = tuple(check_int("a step", step, 1) for step in self.steps)
        has_rank = len(starts) == len(steps) == self.src.ndim == self.dst.ndim
        fits = has_rank and all(map(_may_fit, starts, self.dst.dims, steps, self.src.dims))
        self._require(fits, f"dst must lie inside src from {starts} in steps of {steps}")
        return {"starts": starts, "steps": steps}

    @property
    def is_whole(self) -> bool:
        """Whether dst is all of src."""
        return self.dst.dims == self.src.dims and not any(self.starts) and set(self.steps) == {1}

    @property
    def is_symbolic(self) -> bool:
        has_symbolic_start = any(isinstance(start, SymbolicSize) for start in self.starts)
        return has_symbolic_start or self.src.is_symbolic or self.dst.is_symbolic

    def check_at(self, sizes: Mapping[str, int]) -> None:
        """Raise unless the slice lies inside src at these sizes."""
        for dim, step in enumerate(self.steps):
            start = evaluate(self.starts[dim], sizes)
            count = evaluate(self.dst.dims[dim], sizes)
            size = evaluate(self.src.dims[dim], sizes)
            is_inside = start >= 0 and start + (count - 1) * step < size
            if count < 0 or (count > 0 and not is_inside):
                taken = f"{self.dst.dims[dim]} elements from {self.starts[dim]} on"
                raise InvalidArgument(f"a slice of {self.src} takes {taken} along dim {dim}, which has {size}")

    def _locate_strided(self, src: MemoryDesc) -> Located | None:
        located = src.slice(self.starts, self.dst.dims, self.steps)
        return None if located is None else (located[0], located[1] * DTYPES[src.dtype].size)


@dataclass(frozen=True)
class Update(Op):
    """dst is src, with `patch` in place of a slice."""

    src: MemoryDesc
    patch: MemoryDesc
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    starts: Sequence[Size]
    steps: Sequence[int]

    arguments = (Input("src"), Input("patch"), Output("dst", optional=True))
    takes_s64 = True

    @property
    def region(self) -> SliceView:
        """The slice that the patch replaces."""
        return SliceView(self.src, self.patch, starts=self.starts, steps=self.steps)

    def validate(self) -> Changes:
        return {**self.region.parameters, "dst": self.src}


@dataclass(frozen=True)
class SizeNumber(Op):
    """dst is one number: the value that a symbolic `size` has in the run. A mean's gradient divides by one."""

    dst: MemoryDesc
    _: KW_ONLY
    size: Size

    arguments = (Output("dst"),)
    takes_s64 = True

    def validate(self) -> None:
        if not isinstance(self.size, SymbolicSize):
            raise InvalidArgument(f"size is {self.size!r}; it must depend on a Dim")
        if self.dst.dims != (1,) or self.dst.dtype not in ("f32", "f64", "s32", "s64"):
            raise InvalidArgument(f"dst is {self.dst}; it must be one f32, f64, s32 or s64")


def _may_fit(start: Size, count: Size, step: int, size: Size) -> bool:
    """Whether `count` elements from `start` on lie inside an axis of `size`, at some sizes at least."""
    last = start + (count - 1) * step
    _, most_room = bounds(size - last)
    return count == 0 or most_room > 0


def check_size(name: str, size: Size, low: int = 0) -> Size:
    """Return a symbolic size as it is, and anything else as an int of at least `low`."""
    return size if isinstance(size, SymbolicSize) else check_int(name, size, low)
