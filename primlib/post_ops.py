"""Post-ops: steps that a result takes before it is stored.

Each gives its formula, and its operands by the suffix that follows `post_op_<index>` in their names.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from primlib.errors import InvalidArgument, check_choice, check_float, check_int, check_type
from primlib.expr import Expr, Value, lift, not_equal, variable, where
from primlib.formulas import BINARY, ELTWISE, check_eltwise, traced
from primlib.layout import MemoryDesc


class PostOp:
    @property
    def operands(self) -> dict[str, MemoryDesc]:
        return {}

    def with_operands(self, descs: Sequence[MemoryDesc]) -> PostOp:
        """The same post-op on other descriptors, given in the order of `operands`."""
        return replace(self, **dict(zip(("desc", "condition"), descs)))  # type: ignore[type-var]

    def in_f32(self) -> PostOp:
        """With the constants that an f32 kernel sees."""
        return self

    def apply(self, value: Expr, name: str) -> Expr:
        """The new value, over variables that start with this post-op's `name`."""
        raise NotImplementedError


@dataclass(frozen=True)
class PostEltwise(PostOp):
    """value = algorithm(value)."""

    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0

    def __post_init__(self) -> None:
        vars(self).update(check_eltwise(self.algorithm, self.alpha, self.beta))

    def apply(self, value: Expr, name: str) -> Expr:
        return lift(ELTWISE[self.algorithm].forward(value, self.alpha, self.beta))


@dataclass(frozen=True)
class PostSum(PostOp):
    """value += scale * (what dst held before the call - zero_point). `dtype` reads an s8 dst as u8, or the reverse."""

    scale: float = 1.0
    zero_point: int = 0
    dtype: str | None = None

    def __post_init__(self) -> None:
        zero_point = check_int("zero_point", self.zero_point, -(2**31), 2**31 - 1)
        vars(self).update(scale=check_float("scale", self.scale), zero_point=zero_point)
        if self.dtype is not None:
            check_choice("dtype", self.dtype, ("s8", "u8"))

    def apply(self, value: Expr, name: str) -> Expr:
        old = variable("dst")
        if self.dtype:
            old = where(old < 0, old + 256, old) if self.dtype == "u8" else where(old > 127, old - 256, old)
        old = old - self.zero_point if self.zero_point else old
        return value + (old if self.scale == 1 else self.scale * old)


@dataclass(frozen=True)
class PostBinary(PostOp):
    """value = algorithm(value, operand). The operand broadcasts to dst, and `execute` takes it as `post_op_<index>`.

    "select" keeps the value where `post_op_<index>_condition` is not 0, and takes the operand elsewhere.
    """

    algorithm: str
    desc: MemoryDesc
    condition: MemoryDesc | None = None

    def __post_init__(self) -> None:
        check_choice("algorithm", self.algorithm, [*BINARY, "select"])
        check_type("desc", self.desc, MemoryDesc)
        if self.algorithm == "select":
            check_type("condition", self.condition, MemoryDesc)
        elif self.condition is not None:
            raise InvalidArgument(f"condition is {self.condition}; only select takes one, not {self.algorithm}")

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        return {"": self.desc} | ({"_condition": self.condition} if self.condition else {})

    def apply(self, value: Expr, name: str) -> Expr:
        if self.condition:
            return where(not_equal(variable(f"{name}_condition"), 0), value, variable(name))
        return BINARY[self.algorithm](value, variable(name))


@dataclass(frozen=True)
class PostPrelu(PostOp):
    """A negative value is multiplied by the weights, which broadcast to dst and arrive as `post_op_<index>`."""

    desc: MemoryDesc

    def __post_init__(self) -> None:
        check_type("desc", self.desc, MemoryDesc)

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        return {"": self.desc}

    def apply(self, value: Expr, name: str) -> Expr:
        return where(value > 0, value, value * variable(name))


@dataclass(frozen=True, init=False)
class PostFormula(PostOp):
    """value = function(value, **operands). Each operand broadcasts to dst, and arrives as `post_op_<index>_<name>`.

    The function is traced once, with the operations of `primlib.expr`. An `Expr` over `value` may stand in for it.
    """

    formula: Expr
    descs: tuple[tuple[str, MemoryDesc], ...]

    def __init__(self, function: Callable[..., Value] | Expr, /, **operands: MemoryDesc) -> None:
        for name, desc in operands.items():
            if not (name.isascii() and name.isidentifier()) or name == "value" or name.endswith(("_buffer", "_offset")):
                raise InvalidArgument(
                    f"an operand is named {name!r}; it needs an ASCII identifier other than value, *_buffer or *_offset"
                )
            check_type(name, desc, MemoryDesc)
        vars(self).update(formula=traced("function", function, ["value"], operands), descs=tuple(operands.items()))

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        return {f"_{name}": desc for name, desc in self.descs}

    def with_operands(self, descs: Sequence[MemoryDesc]) -> PostOp:
        return PostFormula(self.formula, **dict(zip(dict(self.descs), descs)))

    def in_f32(self) -> PostOp:
        rounded = self.formula.in_f32()
        return self if rounded is self.formula else PostFormula(rounded, **dict(self.descs))

    def apply(self, value: Expr, name: str) -> Expr:
        return self.formula.substitute(value=value, **{own: variable(f"{name}_{own}") for own, _ in self.descs})
