"""Channel shuffle."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.axis import check_axis, infer_copy


@dataclass(frozen=True)
class Shuffle(Op):
    """What both directions share."""

    _: KW_ONLY
    group_size: int
    axis: int = 1

    family = "shuffle"

    def validate(self) -> Changes:
        source, target = (argument.name for argument in self.arguments)
        data = self.descs[source]
        axis = check_axis(self.axis, data)
        group_size = check_int("group_size", self.group_size, 1)
        if data.sizes[axis] % group_size != 0:
            raise InvalidArgument(f"group_size is {group_size}; it must divide axis {axis} of {data.dims}")
        infer_copy(self, target, data.dims, source)
        return {"axis": axis, "group_size": group_size}

    @property
    def matrix(self) -> tuple[int, int]:
        """The rows and columns of the matrix that the input's axis is seen as. The output has its transpose."""
        groups = self.descs[self.arguments[0].name].dims[self.axis] // self.group_size
        return (groups, self.group_size) if isinstance(self, ShuffleForward) else (self.group_size, groups)


@dataclass(frozen=True)
class ShuffleForward(Shuffle):
    """dst is src with `axis` seen as a matrix with rows of `group_size` elements, and transposed."""

    src: MemoryDesc
    dst: MemoryDesc = INFERRED

    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",)))

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        return ShuffleBackward(self.dst, **self.parameters)


@dataclass(frozen=True)
class ShuffleBackward(Shuffle):
    """The gradient of a shuffle, which is the inverse shuffle."""

    diff_dst: MemoryDesc
    diff_src: MemoryDesc = INFERRED

    arguments = (Input("diff_dst", like=("diff_src",)), Output("diff_src", optional=True, like=("diff_dst",)))
