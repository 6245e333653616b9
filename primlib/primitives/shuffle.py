"""Channel shuffle."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Input, Op, Output
from primlib.primitives.axis import check_axis, infer_copy


@dataclass(frozen=True)
class Shuffle(Op):
    """Forward views the axis as rows of `group_size` elements, and transposes it. Backward undoes that."""

    _: KW_ONLY
    group_size: int
    axis: int = 1

    family = "shuffle"

    def validate(self) -> None:
        source, target = (argument.name for argument in self.arguments)
        data = self.descs[source]
        vars(self).update(axis=check_axis(self.axis, data), group_size=check_int("group_size", self.group_size, 1))
        if data.sizes[self.axis] % self.group_size:
            raise InvalidArgument(f"group_size is {self.group_size}; it must divide axis {self.axis} of {data.dims}")
        infer_copy(self, target, data.dims, source)

    @property
    def matrix(self) -> tuple[int, int]:
        """The rows and columns of the input's axis."""
        groups = self.descs[self.arguments[0].name].dims[self.axis] // self.group_size
        return (groups, self.group_size) if isinstance(self, ShuffleForward) else (self.group_size, groups)


@dataclass(frozen=True)
class ShuffleForward(Shuffle):
    src: MemoryDesc
    dst: MemoryDesc = INFERRED

    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",)))

    def backward(self, kind: str) -> Op:
        return ShuffleBackward(self.dst, **self.parameters) if kind == "data" else super().backward(kind)


@dataclass(frozen=True)
class ShuffleBackward(Shuffle):
    diff_dst: MemoryDesc
    diff_src: MemoryDesc = INFERRED

    arguments = (Input("diff_dst", like=("diff_src",)), Output("diff_src", optional=True, like=("diff_dst",)))
