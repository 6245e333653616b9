"""Reduction: one value from all the elements along some axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_choice, check_float
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.axis import check_axes

NORMS = ("norm_lp_max", "norm_lp_sum", "norm_lp_power_p_max", "norm_lp_power_p_sum")
ALGORITHMS = ("max", "min", "sum", "mul", "mean", *NORMS)


@dataclass(frozen=True)
class Reduction(Op):
    """The reduction of src along `axes`, where dst has size 1. A given dst may show the axes instead.

    A norm is the sum of |src|^p, raised to at least `epsilon` (`_max`) or increased by it (`_sum`), and then, unless
    it is a `_power_p` one, taken to the power 1 / p.
    """

    src: MemoryDesc
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    algorithm: str = "sum"
    axes: Sequence[int] = INFERRED
    p: float = 2.0
    epsilon: float = 0.0

    family = "reduction"
    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",)))
    takes_post_ops = True
    takes_s64 = True

    def validate(self) -> Changes:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        p = check_float("p", self.p)
        epsilon = check_float("epsilon", self.epsilon)
        if self.algorithm in NORMS and p < 1:
            raise InvalidArgument(f"p is {p}; {self.algorithm} needs it to be at least 1")
        if self.algorithm in NORMS and not DTYPES[self.src.dtype].is_float:
            raise InvalidArgument(f"src is {self.src.dtype}; {self.algorithm} needs a floating-point type")
        axes = self._axes_of_dst() if self.axes is None else self._given_axes()
        dims = [1 if axis in axes else size for axis, size in enumerate(self.src.dims)]
        if self.algorithm in ("max", "min"):
            self.infer("dst", dims, self.src.dtype)
        else:
            self.infer_product(dims)
        if "s64" in (self.src.dtype, self.dst.dtype):
            self._check_s64()
        return {"axes": axes, "p": p, "epsilon": epsilon}

    @property
    def count(self) -> int:
        """The number of elements of src that are reduced to each one of dst."""
        return math.prod(self.src.dims[axis] for axis in self.axes)

    def _check_s64(self) -> None:
        if self.dst.dtype != "s64" or DTYPES[self.src.dtype].is_float:
            types = f"src is {self.src.dtype} and dst is {self.dst.dtype}"
            raise InvalidArgument(f"{types}; a reduction with s64 needs an integer src, and a dst of s64")
        check_choice("algorithm, for s64,", self.algorithm, ("max", "min", "sum", "mul"))

    def _given_axes(self) -> tuple[int, ...]:
        axes = check_axes("axes", self.axes, self.src)
        if not axes:
            raise InvalidArgument(f"axes is {self.axes!r}; it must name at least one axis")
        return axes

    def _axes_of_dst(self) -> tuple[int, ...]:
        if self.dst is None:
            raise InvalidArgument("axes and dst are both missing; one of them must say what to reduce")
        if self.dst.ndim != self.src.ndim or self.dst.dims == self.src.dims:
            raise InvalidArgument(f"dst has dims {self.dst.dims}; it needs src's {self.src.dims} with some set to 1")
        return tuple(axis for axis, size in enumerate(self.src.dims) if size != 1 and self.dst.dims[axis] == 1)
