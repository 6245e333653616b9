"""Scans: running results along an axis."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.axis import check_axis
from primlib.primitives.parameters import check_flag


@dataclass(frozen=True)
class CumulativeSum(Op):
    """Each element of dst is the sum of src along `axis`, up to and including its own place.

    With `exclusive`, its own element is left out. With `reverse`, the sums start at the end of the axis. Integers are
    summed exactly into s32 or s64, and wrap around.
    """

    src: MemoryDesc
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    axis: int = -1
    exclusive: bool = False
    reverse: bool = False

    family = "scan"
    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",)))
    takes_s64 = True

    def validate(self) -> Changes:
        keeps_type = not self.has_integers or self.src.dtype == "s64"
        self.infer("dst", self.src.dims, self.src.dtype if keeps_type else "s32")
        if not self.has_integers:
            self.check_floats("dst")
        elif self.dst.dtype not in ("s32", "s64"):
            raise InvalidArgument(f"dst is {self.dst.dtype}; a src of integers needs s32 or s64")
        flags = {name: check_flag(name, getattr(self, name)) for name in ("exclusive", "reverse")}
        return {"axis": check_axis(self.axis, self.src), **flags}

    @property
    def has_integers(self) -> bool:
        return not DTYPES[self.src.dtype].is_float
