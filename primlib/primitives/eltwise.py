"""Elementwise functions and their gradients."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument
from primlib.expr import Expr, equal, lift, variable, where
from primlib.formulas import ELTWISE, LEFT_OUT, USE_DST, check_eltwise
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output

INTEGER_ALGORITHMS = ("relu", "linear", "clip")
# In these, a slope of 0 blocks even an infinite or NaN gradient, as in PyTorch.
_BLOCKING_ALGORITHMS = ("relu", "clip", "hardsigmoid")


@dataclass(frozen=True)
class EltwiseOp(Op):
    """What both directions share. `formulas.ELTWISE` has the algorithms, and what `alpha` and `beta` mean to each."""

    _: KW_ONLY
    algorithm: str
    alpha: float = LEFT_OUT
    beta: float = LEFT_OUT

    family = "eltwise"

    @property
    def uses_dst(self) -> bool:
        """Whether backward reads the forward result in place of the source."""
        return self.algorithm.endswith(USE_DST)


@dataclass(frozen=True)
class EltwiseForward(EltwiseOp):
    """dst = algorithm(src), for each element."""

    src: MemoryDesc
    dst: MemoryDesc = INFERRED

    arguments = (Input("src", like=("dst",)), Output("dst", optional=True, like=("src",), in_place="src"))
    takes_post_ops = True

    def validate(self) -> Changes:
        parameters = check_eltwise(self.algorithm, self.alpha, self.beta)
        if not DTYPES[self.src.dtype].is_float and self.algorithm not in INTEGER_ALGORITHMS:
            allowed = ", ".join(INTEGER_ALGORITHMS)
            raise InvalidArgument(
                f"algorithm is {self.algorithm!r}; src of type {self.src.dtype} allows only {allowed}"
            )
        self.infer("dst", self.src.dims, self.src.dtype)
        return parameters

    @property
    def formula(self) -> Expr:
        """The formula of dst, over variables named after the inputs."""
        return lift(ELTWISE[self.algorithm].forward(variable("src"), self.alpha, self.beta))

    def backward(self, kind: str) -> Op:
        if kind != "data":
            return super().backward(kind)
        saved: dict[str, Any] = {"dst": self.dst} if self.uses_dst else {"src": self.src}
        return EltwiseBackward(diff_dst=self.dst, diff_src=self.src.dense(), **saved, **self.parameters)


@dataclass(frozen=True)
class EltwiseBackward(EltwiseOp):
    """diff_src = diff_dst * the algorithm's derivative, which is found from src, or from dst by `*_use_dst_for_bwd`."""

    src: MemoryDesc | None = None
    diff_dst: MemoryDesc = INFERRED
    diff_src: MemoryDesc = INFERRED
    dst: MemoryDesc | None = None

    arguments = (
        Input("src", optional=True, like=("diff_dst", "diff_src")),
        Input("dst", optional=True, like=("diff_dst", "diff_src")),
        Input("diff_dst", optional=True, like=("src", "dst")),
        Output("diff_src", optional=True, like=("diff_dst",), in_place="diff_dst"),
    )

    def validate(self) -> Changes:
        parameters = check_eltwise(self.algorithm, self.alpha, self.beta)
        algorithm = parameters["algorithm"]
        if ELTWISE[algorithm].slope is None:
            raise InvalidArgument(f"algorithm is {algorithm!r}; it has no backward")
        needed, other = ("dst", "src") if algorithm.endswith(USE_DST) else ("src", "dst")
        if needed not in self.descs or other in self.descs:
            raise InvalidArgument(f"algorithm is {algorithm!r}; its backward takes {needed}, and not {other}")
        self.check_floats()
        data = self.descs[needed]
        self.infer("diff_dst", data.dims, data.dtype)
        self.infer("diff_src", data.dims, data.dtype)
        return parameters

    @property
    def formula(self) -> Expr:
        """The formula of diff_src, over variables named after the inputs."""
        entry = ELTWISE[self.algorithm]
        derivative = entry.slope_from_dst if self.uses_dst else entry.slope
        assert derivative is not None
        slope = lift(derivative(variable("dst" if self.uses_dst else "src"), self.alpha, self.beta))
        product = variable("diff_dst") * slope
        if self.algorithm.startswith(_BLOCKING_ALGORITHMS):
            return where(equal(slope, 0), 0, product)
        return product
