"""Scalar formulas as frozen trees. The reference evaluates them and the OpenCL back end prints them."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

Value: TypeAlias = "Expr | float"


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, Value], Expr]:
    return lambda self, other: call(op, other, self) if reflected else call(op, self, other)


@dataclass(frozen=True)
class Expr:
    """An operation on `args`, or a leaf: a "variable" whose `text` is its name, or a "constant" in hexadecimal.

    `==` compares trees; `equal` is the comparison inside a formula.
    """

    op: str
    args: tuple[Expr, ...] = ()
    text: str = ""

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __and__, __or__ = _operator("and"), _operator("or")
    __pow__ = _operator("pow")

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth value while it is traced; use where(condition, a, b)")

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Expr], tuple[object, ...]]:
        return Expr, (self.op, self.args, self.text)  # without the hash, which differs between processes

    @cached_property
    def _hash(self) -> int:
        return hash((self.op, self.args, self.text))

    @property
    def number(self) -> float:
        return float.fromhex(self.text)

    def nodes(self) -> list[Expr]:
        """Each distinct node once, after its arguments."""
        seen: dict[Expr, None] = {}

        def visit(node: Expr) -> None:
            if node not in seen:
                for arg in node.args:
                    visit(arg)
                seen[node] = None

        visit(self)
        return list(seen)

    def variables(self) -> list[str]:
        return [node.text for node in self.nodes() if node.op == "variable"]

    def to_json(self) -> str:
        numbers = {node: number for number, node in enumerate(self.nodes())}
        return json.dumps([[node.op, [numbers[arg] for arg in node.args], node.text] for node in numbers])

    @staticmethod
    def from_json(text: str) -> Expr:
        nodes: list[Expr] = []
        for op, args, leaf in json.loads(text):
            nodes.append(Expr(op, tuple(nodes[arg] for arg in args), leaf))
        return nodes[-1]


def variable(name: str) -> Expr:
    return Expr("variable", text=name)


def lift(value: Value) -> Expr:
    return value if isinstance(value, Expr) else Expr("constant", text=float(value).hex())


def call(op: str, *args: Value) -> Expr:
    return Expr(op, tuple(map(lift, args)))


def trace(function: Callable[..., Value]) -> Expr:
    """The formula that `function` computes, over variables named after its parameters."""
    return lift(function(*map(variable, inspect.signature(function).parameters)))


def _function(op: str) -> Callable[..., Expr]:
    return lambda *args: call(op, *args)


sqrt, exp, expm1, log, log1p = map(_function, ("sqrt", "exp", "expm1", "log", "log1p"))
tanh, erfc, rint = map(_function, ("tanh", "erfc", "rint"))
equal, not_equal, where = map(_function, ("eq", "ne", "where"))


def maximum(a: Expr, b: Value) -> Expr:
    """NaN if either is NaN."""
    return where((a > b) | not_equal(a, a), a, b)


def minimum(a: Expr, b: Value) -> Expr:
    """NaN if either is NaN."""
    return where((a < b) | not_equal(a, a), a, b)


def clamp(x: Expr, low: float, high: float) -> Expr:
    """NaN stays NaN."""
    return where(x < low, low, where(x > high, high, x))
