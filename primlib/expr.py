"""Scalar formulas as frozen trees. The reference evaluates them and the OpenCL back end prints them.

Every value is a real number. A comparison counts as 1 or 0, and a condition holds if it is not 0.
"""

from __future__ import annotations

import inspect
import numbers
import os
import reprlib
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from primlib.errors import InvalidArgument, to_f32

__all__ = [
    *("Expr", "variable", "where", "equal", "not_equal", "logical_not", "minimum", "maximum", "clamp"),
    *("sqrt", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "floor", "rint"),
]

Value: TypeAlias = "Expr | float"

JSON_VERSION = 1
MAX_NODES = 20_000  # operations, variables and constants in one problem's formula, which also bounds its depth
_TESTS = ("lt", "le", "eq", "ne", "and", "or")
ARITY = {
    **dict.fromkeys(("variable", "constant"), 0),
    **dict.fromkeys(("neg", "abs", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "tanh", "rint"), 1),
    **dict.fromkeys(("sin", "cos", "floor"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "pow", *_TESTS), 2),
    "where": 3,
}
_LIVE: weakref.WeakValueDictionary[tuple[object, ...], Expr] = weakref.WeakValueDictionary()
_LIVE_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # or a child could inherit it locked
    os.register_at_fork(
        before=_LIVE_LOCK.acquire, after_in_parent=_LIVE_LOCK.release, after_in_child=_LIVE_LOCK.release
    )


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
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", True)
    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours

    def __neg__(self) -> Expr:
        return call("neg", self)

    def __abs__(self) -> Expr:
        return call("abs", self)

    def __invert__(self) -> Expr:
        return logical_not(self)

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

    def substitute(self, /, **values: Value) -> Expr:
        """The formula with these values in place of the variables of their names, all at once."""
        return self._with_leaves(lambda leaf: values.get(leaf.text, leaf) if leaf.op == "variable" else leaf)

    def in_f32(self) -> Expr:
        """With the constants that an f32 kernel sees, so that the reference compares against the same thresholds."""
        if all(node.op != "constant" or to_f32(node.number) == node.number for node in self.nodes()):
            return self
        return self._with_leaves(lambda leaf: to_f32(leaf.number) if leaf.op == "constant" else leaf)

    def _with_leaves(self, replace: Callable[[Expr], Value]) -> Expr:
        new: dict[Expr, Expr] = {}
        for node in self.nodes():
            new[node] = call(node.op, *(new[arg] for arg in node.args)) if node.args else lift(replace(node))
        return new[self]

    def to_json(self) -> str:
        import json  # here, to keep `import primlib` quick

        places = {node: number for number, node in enumerate(self.nodes())}
        nodes = [[node.op, [places[arg] for arg in node.args], node.text] for node in places]
        return json.dumps({"version": JSON_VERSION, "nodes": nodes})

    @staticmethod
    def from_json(text: str) -> Expr:
        import json

        nodes: dict[int, Expr] = {}
        try:
            stored = json.loads(text)
            if stored["version"] != JSON_VERSION:
                raise InvalidArgument(f"its version is {stored['version']!r}; it must be {JSON_VERSION}")
            for number, (op, args, leaf) in enumerate(stored["nodes"]):
                nodes[number] = _checked(op, tuple(nodes[arg] for arg in args), str(leaf))
            return nodes[len(nodes) - 1]
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise InvalidArgument(f"text is not a saved formula: {error}") from None


def _checked(op: str, args: tuple[Value, ...], text: str = "") -> Expr:
    """A node from a user or a file. It ends up in a kernel, so it may only be a known operation, a name or a number."""
    _check_operation(op, args)
    if op == "variable" and not (text.isascii() and text.isidentifier()):
        raise InvalidArgument(f"a variable is named {text!r}; it must be an ASCII identifier")
    return call(op, *args) if args else variable(text) if op == "variable" else lift(float.fromhex(text))


def _check_operation(op: str, args: tuple[Value, ...]) -> None:
    if ARITY.get(op) != len(args):
        raise InvalidArgument(f"there is no operation {op!r} of {len(args)} arguments")


def check_formulas(what: str, *formulas: Expr) -> None:
    """A user's, which may have been put together with `Expr` itself."""
    nodes = [node for formula in formulas for node in formula.nodes()]
    if len(nodes) > MAX_NODES:
        raise InvalidArgument(f"{what} has {len(nodes)} operations, variables and constants; the limit is {MAX_NODES}")
    for node in nodes:
        _check_operation(node.op, node.args)


def variable(name: str) -> Expr:
    return Expr("variable", text=name)


def lift(value: Value) -> Expr:
    """The value as a formula that gives a number."""
    if isinstance(value, Expr):
        return where(value, 1, 0) if value.op in _TESTS else value
    if isinstance(value, bool):
        raise InvalidArgument(f"a formula holds {value}; == and != compare whole formulas, so use equal or not_equal")
    if not isinstance(value, numbers.Real):
        raise InvalidArgument(f"a formula holds a {type(value).__name__}; it takes only numbers and other formulas")
    try:
        return Expr("constant", text=float(value).hex())
    except OverflowError:
        raise InvalidArgument(f"a formula holds {reprlib.repr(value)}; it must be within the range of f64") from None


def _as_condition(value: Value) -> Expr:
    if isinstance(value, Expr) and value.op in _TESTS:
        return value
    number = lift(value)
    return number.args[0] if number.op == "where" and number.args[1:] == (lift(1), lift(0)) else not_equal(number, 0)


def call(op: str, *args: Value) -> Expr:
    """Conditions and numbers are converted here, because OpenCL's true is 1 in a scalar and -1 in a vector."""
    conditions = {"and": 2, "or": 2, "where": 1}.get(op, 0)
    return Expr(op, (*map(_as_condition, args[:conditions]), *map(lift, args[conditions:])))


def trace(function: Callable[..., Value]) -> Expr:
    """The formula that `function` computes, over variables named after its parameters."""
    return lift(function(*map(variable, inspect.signature(function).parameters)))


def _function(op: str) -> Callable[..., Expr]:
    return lambda x, *extra: _checked(op, (x, *extra))


sqrt, exp, expm1, log, log1p = map(_function, ("sqrt", "exp", "expm1", "log", "log1p"))
tanh, sin, cos, floor, rint = map(_function, ("tanh", "sin", "cos", "floor", "rint"))


def where(condition: Value, a: Value, b: Value) -> Expr:
    return call("where", condition, a, b)


def equal(a: Value, b: Value) -> Expr:
    return call("eq", a, b)


def not_equal(a: Value, b: Value) -> Expr:
    return call("ne", a, b)


def logical_not(x: Value) -> Expr:
    return equal(x, 0)


def maximum(a: Value, b: Value) -> Expr:
    """NaN if either is NaN."""
    return where((lift(a) > b) | not_equal(a, a), a, b)


def minimum(a: Value, b: Value) -> Expr:
    """NaN if either is NaN."""
    return where((lift(a) < b) | not_equal(a, a), a, b)


def clamp(x: Value, low: Value, high: Value) -> Expr:
    """NaN stays NaN."""
    return where(lift(x) < low, low, where(lift(x) > high, high, x))
