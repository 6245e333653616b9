"""Scalar formulas as frozen trees. The reference evaluates them and the OpenCL back end prints them."""

from __future__ import annotations

import inspect
import json
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from primlib.errors import InvalidArgument

Value: TypeAlias = "Expr | float"

JSON_VERSION = 1
ARITY = {
    **dict.fromkeys(("variable", "constant"), 0),
    **dict.fromkeys(("neg", "abs", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "tanh", "rint"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", "lt", "le", "eq", "ne", "and", "or"), 2),
    "where": 3,
}
_LIVE: weakref.WeakValueDictionary[tuple[object, ...], Expr] = weakref.WeakValueDictionary()
_LIVE_LOCK = threading.Lock()


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, Value], Expr]:
    return lambda self, other: call(op, other, self) if reflected else call(op, self, other)


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Expr:
    """An operation on `args`, or a leaf: a "variable" whose `text` is its name, or a "constant" in hexadecimal.

    `==` compares trees; `equal` is the comparison inside a formula. Equal trees are one object, because walking them
    would take time exponential in the length of a chain of post-ops.
    """

    op: str
    args: tuple[Expr, ...]
    text: str

    def __new__(cls, op: str, args: tuple[Expr, ...] = (), text: str = "") -> Expr:
        node = super().__new__(cls)
        vars(node).update(op=op, args=args, text=text)
        with _LIVE_LOCK:
            return _LIVE.setdefault((op, text, *map(id, args)), node)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", True)
    __le__, __ge__ = _operator("le"), _operator("le", True)
    __and__, __or__ = _operator("and"), _operator("or")
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __bool__(self) -> bool:
        raise TypeError("a formula has no truth value while it is traced; use where(condition, a, b)")

    def __reduce__(self) -> tuple[Callable[[str], Expr], tuple[str]]:
        return Expr.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Expr.from_json({self.to_json()!r})"

    @property
    def number(self) -> float:
        return float.fromhex(self.text)

    def nodes(self) -> list[Expr]:
        """Each distinct node once, after its arguments."""
        seen: dict[Expr, None] = {}
        stack = [self]
        while stack:
            pending = next((arg for arg in stack[-1].args if arg not in seen), None)
            if pending is None:
                seen[stack.pop()] = None
            else:
                stack.append(pending)
        return list(seen)

    def variables(self) -> list[str]:
        return [node.text for node in self.nodes() if node.op == "variable"]

    def to_json(self) -> str:
        numbers = {node: number for number, node in enumerate(self.nodes())}
        nodes = [[node.op, [numbers[arg] for arg in node.args], node.text] for node in numbers]
        return json.dumps({"version": JSON_VERSION, "nodes": nodes})

    @staticmethod
    def from_json(text: str) -> Expr:
        nodes: dict[int, Expr] = {}
        try:
            stored = json.loads(text)
            if stored["version"] != JSON_VERSION:
                raise InvalidArgument(f"its version is {stored['version']!r}; it must be {JSON_VERSION}")
            for number, (op, args, leaf) in enumerate(stored["nodes"]):
                nodes[number] = _checked(op, tuple(nodes[arg] for arg in args), str(leaf))
            return nodes[len(nodes) - 1]
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise InvalidArgument(f"text is not a saved formula: {error}") from None


def _checked(op: str, args: tuple[Expr, ...], text: str) -> Expr:
    """A node from a file. Its text ends up in a kernel, so it may only be a known operation, a name or a number."""
    if ARITY.get(op) != len(args):
        raise InvalidArgument(f"there is no operation {op!r} of {len(args)} arguments")
    if op == "variable" and not (text.isascii() and text.isidentifier()):
        raise InvalidArgument(f"a variable is named {text!r}; it must be an ASCII identifier")
    return Expr(op, args) if args else variable(text) if op == "variable" else lift(float.fromhex(text))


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
tanh, rint = map(_function, ("tanh", "rint"))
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
