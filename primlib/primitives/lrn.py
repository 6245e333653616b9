"""Local response normalization: dst = src * (k + alpha / n * sum of src^2 over a window) ^ -beta."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from primlib.errors import InvalidArgument, check_choice, check_float, check_int
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output
from primlib.primitives.parameters import check_flag, is_sequence, without
from primlib.primitives.window import MAX_STEP

ALGORITHMS = ("across_channels", "within_channel")


@dataclass(frozen=True)
class Lrn(Op):
    """What both directions share. The workspace holds the base of the power, in f32 (f64 for such a source).

    `window` is how far the sum reaches (before, after) an element. The default, (local_size - 1) // 2 each way, is
    oneDNN's, which sums one element too few for an even size.
    """

    _: KW_ONLY
    algorithm: str = "across_channels"
    local_size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    window: tuple[int, int] = INFERRED
    workspace: MemoryDesc | None = field(init=False, default=None)

    family = "lrn"

    @property
    def window_dims(self) -> range:
        """The dims that the window slides along."""
        return range(1, 2) if self.algorithm == "across_channels" else range(2, self.descs["src"].ndim)

    @property
    def scale(self) -> float:
        """The factor alpha / n, where the size n of the window does not shrink at the edges."""
        return self.alpha / self.local_size ** len(self.window_dims)

    def _infer_workspace(self) -> None:
        src = self.descs["src"]
        self.infer("workspace", src.dims, "f64" if src.dtype == "f64" else "f32")

    def _checked_parameters(self) -> dict[str, Any]:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        self.check_rank("src", 2, 5)
        self.check_floats()
        local_size = check_int("local_size", self.local_size, 1, MAX_STEP)
        numbers = {name: check_float(name, getattr(self, name)) for name in ("alpha", "beta", "k")}
        return {"local_size": local_size, "window": self._checked_window(local_size), **numbers}

    def _checked_window(self, local_size: int) -> tuple[int, ...]:
        if self.window is None:
            reach = (local_size - 1) // 2
            return reach, reach
        if not is_sequence(self.window) or len(self.window[:3]) != 2:  # a range may be too long for len
            raise InvalidArgument(f"window is {self.window!r}; it must be a pair (before, after)")
        window = tuple(check_int("window", reach, 0) for reach in self.window)
        if max(window) >= local_size:
            raise InvalidArgument(f"window is {window}; each side must be less than local_size, which is {local_size}")
        return window


@dataclass(frozen=True)
class LrnForward(Lrn):
    """Each element of src, divided by a power of the sum of squares around it. `training` also writes a workspace."""

    src: MemoryDesc
    dst: MemoryDesc = INFERRED
    _: KW_ONLY
    training: bool = False

    arguments = (
        Input("src", like=("dst",)),
        Output("dst", optional=True, like=("src",)),
        Output("workspace", optional=True, like=("src",)),
    )

    def validate(self) -> Changes:
        parameters = self._checked_parameters()
        self.infer("dst", self.src.dims, self.src.dtype)
        training = check_flag("training", self.training)
        if training:
            self._infer_workspace()
        return parameters | {"training": training}

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        if not self.training:
            raise InvalidArgument("the forward op has training=False; LRN's backward needs its workspace")
        return LrnBackward(self.src, self.dst, **without(self.parameters, "training"))


@dataclass(frozen=True)
class LrnBackward(Lrn):
    """The gradient of src, from src and the workspace that the forward op wrote."""

    src: MemoryDesc
    diff_dst: MemoryDesc
    diff_src: MemoryDesc = INFERRED

    arguments = (
        Input("src", like=("diff_dst", "diff_src")),
        Input("diff_dst", like=("src",)),
        Input("workspace", optional=True, like=("src",)),
        Output("diff_src", optional=True, like=("src",)),
    )

    def validate(self) -> Changes:
        parameters = self._checked_parameters()
        self.infer("diff_dst", self.src.dims, self.src.dtype)
        self.infer("diff_src", self.src.dims, self.src.dtype)
        self._infer_workspace()
        return parameters
