"""Operations that only programs have. They move no data where strides can express them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Input, Op, Output

Located = tuple[MemoryDesc, int]  # a descriptor, and its offset in bytes


@dataclass(frozen=True)
class ViewOp(Op):
    src: MemoryDesc
    dst: MemoryDesc

    arguments = (Input("src"), Output("dst"))

    def locate(self, src: MemoryDesc) -> Located | None:
        """Where dst lies inside a src of this layout, or None if strides cannot say."""
        if not self.dst.size:
            return MemoryDesc(self.dst.dims, src.dtype), 0
        steps = {digit.dim: digit.stride for digit in src.digits}
        found = None if src.is_blocked else self._strides([steps.get(dim, src.span) for dim in range(src.ndim)])
        if found is None:
            return None
        desc, plain = MemoryDesc(self.dst.dims, src.dtype, strides=found[0]), MemoryDesc(self.dst.dims, src.dtype)
        return plain if desc == plain else desc, found[1] * DTYPES[src.dtype].size

    def _strides(self, strides: list[int]) -> tuple[list[int], int] | None:
        """The strides of dst, and its offset in elements."""
        raise NotImplementedError

    def _require(self, condition: bool, rule: str) -> None:
        if not condition or self.src.dtype != self.dst.dtype:
            raise InvalidArgument(f"src is {self.src} and dst is {self.dst}; they need one type, and {rule}")


@dataclass(frozen=True)
class Transpose(ViewOp):
    _: KW_ONLY
    order: Sequence[int]  # for each dim of dst, the dim of src

    def validate(self) -> None:
        vars(self)["order"] = order = tuple(check_int("an axis in order", axis, 0) for axis in self.order)
        is_permutation = sorted(order) == list(range(self.src.ndim))
        self._require(is_permutation and self.dst.dims == tuple(self.src.dims[i] for i in order), f"the order {order}")

    def _strides(self, strides: list[int]) -> tuple[list[int], int]:
        return [strides[axis] for axis in self.order], 0


@dataclass(frozen=True)
class Reshape(ViewOp):
    def validate(self) -> None:
        self._require(self.src.size == self.dst.size, "the same number of elements")

    def _strides(self, strides: list[int]) -> tuple[list[int], int] | None:
        runs: list[tuple[int, int]] = []  # of evenly spaced elements: their number and their stride
        for size, stride in zip(self.src.dims, strides):
            if size > 1:
                continues = runs and runs[-1][1] == size * stride
                runs.append((runs.pop()[0] * size if continues else size, stride))
        result: list[int] = []
        for size in reversed(self.dst.dims):
            length, stride = runs.pop() if size > 1 else (1, max(strides) * max(self.src.dims))
            if length % size:
                return None
            runs += [(length // size, stride * size)] if length > size else []
            result.insert(0, stride)
        return result, 0


@dataclass(frozen=True)
class Slice(ViewOp):
    _: KW_ONLY
    starts: Sequence[int]
    steps: Sequence[int]

    def validate(self) -> None:
        starts = tuple(check_int("a start", start, 0) for start in self.starts)
        steps = tuple(check_int("a step", step, 1) for step in self.steps)
        vars(self).update(starts=starts, steps=steps)
        axes = zip(starts, steps, self.dst.dims, self.src.dims)
        fits = all(start + (count - 1) * step < size or not count for start, step, count, size in axes)
        has_rank = len(starts) == len(steps) == self.src.ndim == self.dst.ndim
        self._require(has_rank and fits, f"dst must lie inside src from {starts} in steps of {steps}")

    def _strides(self, strides: list[int]) -> tuple[list[int], int]:
        return [*map(math.prod, zip(strides, self.steps))], sum(map(math.prod, zip(strides, self.starts)))


@dataclass(frozen=True)
class Update(Op):
    """dst is src, with `patch` in place of a slice."""

    src: MemoryDesc
    patch: MemoryDesc
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    starts: Sequence[int]
    steps: Sequence[int]

    arguments = (Input("src"), Input("patch"), Output("dst", optional=True))

    @property
    def region(self) -> Slice:
        return Slice(self.src, self.patch, starts=self.starts, steps=self.steps)

    def validate(self) -> None:
        vars(self).update(self.region.parameters, dst=self.src)
