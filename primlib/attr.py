"""Attributes: what a primitive does besides its own maths."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from primlib.errors import InvalidArgument, check_choice, check_float, check_int, check_type
from primlib.expr import Expr, lift, variable
from primlib.formulas import BINARY, ELTWISE, check_eltwise
from primlib.layout import MemoryDesc

MAX_POST_OPS = 32
FPMATH_MODES = ("strict", "tf32", "bf16", "f16", "any")


@dataclass(frozen=True)
class PostEltwise:
    """value = algorithm(value)."""

    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(check_eltwise(self.algorithm, self.alpha, self.beta))

    def apply(self, value: Expr, operand: Expr) -> Expr:
        return lift(ELTWISE[self.algorithm].forward(value, self.alpha, self.beta))


@dataclass(frozen=True)
class PostSum:
    """value += scale * (what dst held before the call - zero_point)."""

    scale: float = 1.0
    zero_point: int = 0

    def __post_init__(self) -> None:
        zero_point = check_int("zero_point", self.zero_point, -(2**31), 2**31 - 1)
        vars(self).update(scale=check_float("scale", self.scale), zero_point=zero_point)

    def apply(self, value: Expr, operand: Expr) -> Expr:
        old = variable("dst") - self.zero_point if self.zero_point else variable("dst")
        return value + (old if self.scale == 1 else self.scale * old)


@dataclass(frozen=True)
class PostBinary:
    """value = algorithm(value, operand). The operand broadcasts to dst, and `execute` takes it as `post_op_<index>`."""

    algorithm: str
    desc: MemoryDesc

    def __post_init__(self) -> None:
        check_choice("algorithm", self.algorithm, BINARY)
        check_type("desc", self.desc, MemoryDesc)

    def apply(self, value: Expr, operand: Expr) -> Expr:
        return BINARY[self.algorithm](value, operand)


PostOp = PostEltwise | PostSum | PostBinary


@dataclass(frozen=True)
class Attr:
    """`post_ops` run in order, in f32, before the store. Any `fpmath` but "strict" lets f32 products use tf32."""

    post_ops: Sequence[PostOp] = ()
    _: KW_ONLY
    fpmath: str = "strict"

    def __post_init__(self) -> None:
        if not isinstance(self.post_ops, (list, tuple)) or not all(isinstance(op, PostOp) for op in self.post_ops):
            raise InvalidArgument(f"post_ops is {self.post_ops!r}; it must list PostEltwise, PostSum or PostBinary")
        if len(self.post_ops) > MAX_POST_OPS:
            raise InvalidArgument(f"post_ops has {len(self.post_ops)} entries; the limit is {MAX_POST_OPS}")
        check_choice("fpmath", self.fpmath, FPMATH_MODES)
        vars(self)["post_ops"] = tuple(self.post_ops)

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        """The execute-time arguments that the post-ops add."""
        return {f"post_op_{i}": op.desc for i, op in enumerate(self.post_ops) if isinstance(op, PostBinary)}

    def apply(self, value: Expr) -> Expr:
        """The post-ops as one formula. Its other variables are named after arguments: `dst` and the operands."""
        for i, op in enumerate(self.post_ops):
            value = op.apply(value, variable(f"post_op_{i}"))
        return value
