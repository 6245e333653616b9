"""Nearest and linear resampling of one to three spatial axes."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_choice
from primlib.layout import MemoryDesc
from primlib.op import Input, Op, Output

ALGORITHMS = ("nearest", "linear")
MAX_SIZE = 2**30 - 1  # of a spatial axis; keeps the product of two inside 64 bits


@dataclass(frozen=True)
class Resampling(Op):
    """What both directions share.

    Output o of O lies at (o + 1/2) * I / O - 1/2 among the I inputs. Every engine computes that in integers.
    """

    _: KW_ONLY
    algorithm: str = "nearest"

    family = "resampling"

    def validate(self) -> None:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        source, target = self.descs  # src and dst, or their gradients
        src, dst = self.descs.values()
        self.check_rank(source, 3, 5)
        self.check_rank(target, src.ndim, src.ndim)
        if src.dims[:2] != dst.dims[:2]:
            raise InvalidArgument(f"{target} has dims {dst.dims}; it needs the batch and channels of {src.dims}")
        for name, desc in self.descs.items():
            if any(isinstance(size, int) and size > MAX_SIZE for size in desc.dims[2:]):
                raise InvalidArgument(f"{name} has dims {desc.dims}; each spatial size must be at most {MAX_SIZE}")
        if not dst.is_symbolic and dst.size and 0 in src.dims:
            raise InvalidArgument(f"{source} has dims {src.dims}; it may be empty only if {target} {dst.dims} is")

    @property
    def axes(self) -> list[tuple[int, int, int]]:
        """The dim, the input size and the output size of each axis whose size changes."""
        src, dst = self.descs.values()
        return [(dim, src.dims[dim], dst.dims[dim]) for dim in range(src.ndim) if src.dims[dim] != dst.dims[dim]]


@dataclass(frozen=True)
class ResamplingForward(Resampling):
    """src (N, C, ...) resized to the spatial dims of dst."""

    src: MemoryDesc
    dst: MemoryDesc

    arguments = (Input("src", like=("dst",)), Output("dst", like=("src",)))
    takes_post_ops = True

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        return ResamplingBackward(self.src.dense(), self.dst, algorithm=self.algorithm)


@dataclass(frozen=True)
class ResamplingBackward(Resampling):
    """The gradient of a resampling's src."""

    diff_src: MemoryDesc
    diff_dst: MemoryDesc

    arguments = (Output("diff_src", like=("diff_dst",)), Input("diff_dst", like=("diff_src",)))

    def validate(self) -> None:
        super().validate()
        self.check_floats()
