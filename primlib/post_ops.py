"""Post-ops: steps that a result takes before it is stored."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from primlib.errors import InvalidArgument, check_choice, check_float, check_int, check_type
from primlib.expr import Expr, Value, lift, not_equal, variable, where
from primlib.formulas import BINARY, ELTWISE, LEFT_OUT, check_eltwise, traced
from primlib.layout import MemoryDesc


class PostOp:
    """One step that a primitive's result takes before it is stored."""

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        """The tensors that it reads, by the suffix that follows `post_op_<index>` in their names."""
        return {}

    def with_operands(self, descs: Sequence[MemoryDesc]) -> PostOp:
        """Return the same post-op on other descriptors, given in the order of `operands`."""
        return self

    def in_f32(self) -> PostOp:
        """Return the post-op with the constants that an f32 kernel sees."""
        return self

    def apply(self, value: Expr, name: str) -> Expr:
        """Return the formula of the new value, over variables that start with this post-op's `name`."""
        raise NotImplementedError


@dataclass(frozen=True)
class PostEltwise(PostOp):
    """value = algorithm(value)."""

    algorithm: str
    alpha: float = LEFT_OUT
    beta: float = LEFT_OUT

    def __post_init__(self) -> None:
        for name, value in check_eltwise(self.algorithm, self.alpha, self.beta).items():
            object.__setattr__(self, name, value)

    def apply(self, value: Expr, name: str) -> Expr:
        return lift(ELTWISE[self.algorithm].forward(value, self.alpha, self.beta))


@dataclass(frozen=True)
class PostSum(PostOp):
    """value += scale * (what dst held before the call - zero_point). `dtype` reads an s8 dst as u8, or the reverse."""

    scale: float = 1.0
    zero_point: int = 0
    dtype: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "zero_point", check_int("zero_point", self.zero_point, -(2**31), 2**31 - 1))
        object.__setattr__(self, "scale", check_float("scale", self.scale))
        if self.dtype is not None:
            check_choice("dtype", self.dtype, ("s8", "u8"))

    def apply(self, value: Expr, name: str) -> Expr:
        old = variable("dst")
        if self.dtype == "u8":
            old = where(old < 0, old + 256, old)
        elif self.dtype == "s8":
            old = where(old > 127, old - 256, old)
        if self.zero_point:
            old = old - self.zero_point
        if self.scale != 1:
            old = self.scale * old
        return value + old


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
        if self.condition is None:
            return {"": self.desc}
        return {"": self.desc, "_condition": self.condition}

    def with_operands(self, descs: Sequence[MemoryDesc]) -> PostOp:
        return replace(self, **dict(zip(("desc", "condition"), descs)))  # type: ignore[arg-type]

    def apply(self, value: Expr, name: str) -> Expr:
        if self.condition:
            return where(not_equal(variable(f"{name}_condition"), 0), value, variable(name))
        return BINARY[self.algorithm](value, variable(name))


@dataclass(frozen=True)
class PostBinaryByGroup(PostBinary):
    """A binary post-op of a grouped matmul. Like the bias, its operand has a row for each group."""


@dataclass(frozen=True)
class PostPrelu(PostOp):
    """A negative value is multiplied by the weights, which broadcast to dst and arrive as `post_op_<index>`."""

    desc: MemoryDesc

    def __post_init__(self) -> None:
        check_type("desc", self.desc, MemoryDesc)

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        return {"": self.desc}

    def with_operands(self, descs: Sequence[MemoryDesc]) -> PostOp:
        return replace(self, desc=descs[0])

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
        object.__setattr__(self, "formula", traced("function", function, ["value"], operands))
        object.__setattr__(self, "descs", tuple(operands.items()))

    @property
    def operands(self) -> dict[str, MemoryDesc]:
        return {f"_{name}": desc for name, desc in self.descs}

    def with_operands(self, descs: Sequence[MemoryDesc]) -> PostOp:
        names = [name for name, _ in self.descs]
        changed = copy.copy(self)  # the formula need not be checked again
        object.__setattr__(changed, "descs", tuple(zip(names, descs)))
        return changed

    def in_f32(self) -> PostOp:
        rounded = self.formula.in_f32()
        return self if rounded is self.formula else PostFormula(rounded, **dict(self.descs))

    def apply(self, value: Expr, name: str) -> Expr:
        operands = {operand: variable(f"{name}_{operand}") for operand, _ in self.descs}
        return self.formula.substitute(value=value, **operands)
