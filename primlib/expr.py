"""Scalar formulas as frozen trees. The reference evaluates them and the OpenCL back end prints them.

Every value is a real number, except in an `IntegerMap`, where it is a 64-bit integer. A comparison counts as 1 or 0,
and a condition holds if it is not 0.
"""

from __future__ import annotations

import functools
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
    "Expr",
    "bitwise_and",
    "bitwise_or",
    "clamp",
    "cos",
    "equal",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "logical_not",
    "maximum",
    "minimum",
    "not_equal",
    "rint",
    "sin",
    "sqrt",
    "tanh",
    "truncated_divide",
    "truncated_remainder",
    "variable",
    "where",
]

Value: TypeAlias = "Expr | float"

JSON_VERSION = 1
MAX_NODES = 20_000  # operations, variables and constants in one problem's formula, which also bounds its depth

_LEAVES = ("variable", "constant")
_UNARY = ("neg", "abs", "sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "tanh", "rint", "sin", "cos", "floor")
_TRIGONOMETRIC = ("tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh")
_ARITHMETIC = ("add", "sub", "mul", "div", "pow", "fmod")
_CONDITIONS = ("lt", "le", "eq", "ne", "and", "or")  # the operations that give a truth value rather than a number
ONLY_ON_INTEGERS = ("floor_div", "trunc_div", "bit_and", "bit_or", "bit_xor", "shift_left", "shift_right")
_ON_INTEGERS = ("variable", "neg", "abs", "add", "sub", "mul", "where", *_CONDITIONS, *ONLY_ON_INTEGERS)
EXACT_IN_F64 = 2**53  # a formula's number is an f64, which holds every integer below this
F32_EXPONENT = 0x7F800000  # the mask of its bits
_TAKE_CONDITIONS = {"and": 2, "or": 2, "where": 1}  # how many of its first arguments an operation takes as such
ARITY = {
    **dict.fromkeys(_LEAVES, 0),
    **dict.fromkeys(_UNARY + _TRIGONOMETRIC, 1),
    "to_f32": 1,  # rounds to f32, where a formula computes in more
    "binade": 1,  # the largest power of 2 that the magnitude of an f32 reaches, or 0 if that is subnormal
    **dict.fromkeys(_ARITHMETIC + _CONDITIONS + ONLY_ON_INTEGERS, 2),
    "where": 3,
}

# Every Expr that exists, by its operation, its text and the identities of its arguments.
_LIVE: weakref.WeakValueDictionary[tuple[object, ...], Expr] = weakref.WeakValueDictionary()
_LIVE_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):  # or a child could inherit it locked
    os.register_at_fork(
        before=_LIVE_LOCK.acquire, after_in_parent=_LIVE_LOCK.release, after_in_child=_LIVE_LOCK.release
    )


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, Value], Expr]:
    """Return the method for a binary operator. A reflected one swaps its operands."""
    if reflected:
        return lambda self, other: call(op, other, self)
    return lambda self, other: call(op, self, other)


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

    __add__ = _operator("add")
    __radd__ = _operator("add", reflected=True)
    __sub__ = _operator("sub")
    __rsub__ = _operator("sub", reflected=True)
    __mul__ = _operator("mul")
    __rmul__ = _operator("mul", reflected=True)
    __truediv__ = _operator("div")
    __rtruediv__ = _operator("div", reflected=True)
    __lt__ = _operator("lt")
    __gt__ = _operator("lt", reflected=True)
    __le__ = _operator("le")
    __ge__ = _operator("le", reflected=True)
    __and__ = _operator("and")
    __rand__ = _operator("and", reflected=True)
    __or__ = _operator("or")
    __ror__ = _operator("or", reflected=True)
    __pow__ = _operator("pow")
    __rpow__ = _operator("pow", reflected=True)
    __floordiv__ = _operator("floor_div")
    __rfloordiv__ = _operator("floor_div", reflected=True)
    __xor__ = _operator("bit_xor")
    __rxor__ = _operator("bit_xor", reflected=True)
    __lshift__ = _operator("shift_left")
    __rlshift__ = _operator("shift_left", reflected=True)
    __rshift__ = _operator("shift_right")
    __rrshift__ = _operator("shift_right", reflected=True)
    __array_ufunc__ = None  # NumPy's scalars then leave their operators to ours

    def __mod__(self, other: Value) -> Expr:
        return _remainder("floor_div", self, other)

    def __rmod__(self, other: Value) -> Expr:
        return _remainder("floor_div", other, self)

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
        """The value of a constant."""
        return float.fromhex(self.text)

    def nodes(self) -> list[Expr]:
        """Return each distinct node once, after its arguments."""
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
        """Return the names of the variables that the formula reads."""
        return [node.text for node in self.nodes() if node.op == "variable"]

    def substitute(self, /, **values: Value) -> Expr:
        """Return the formula with these values in place of the variables of their names, all at once."""
        return self._with_leaves(lambda leaf: values.get(leaf.text, leaf) if leaf.op == "variable" else leaf)

    def in_f32(self) -> Expr:
        """Return the formula with the constants that an f32 kernel sees, so that the reference has its thresholds."""
        if all(node.op != "constant" or to_f32(node.number) == node.number for node in self.nodes()):
            return self
        return self._with_leaves(lambda leaf: to_f32(leaf.number) if leaf.op == "constant" else leaf)

    def _with_leaves(self, replace: Callable[[Expr], Value]) -> Expr:
        """Return the formula with `replace(leaf)` in place of each variable and constant."""
        rebuilt: dict[Expr, Expr] = {}
        for node in self.nodes():
            if node.args:
                rebuilt[node] = call(node.op, *(rebuilt[arg] for arg in node.args))
            else:
                rebuilt[node] = lift(replace(node))
        return rebuilt[self]

    def to_json(self) -> str:
        """Return the formula as a list of nodes, each of which names its arguments by their places in the list."""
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
    """Build a node for a user or a file. It ends up in a kernel, so it must be an operation, a name or a number."""
    _check_operation(op, args)
    if op == "constant":
        return lift(float.fromhex(text))
    if op != "variable":
        return call(op, *args)
    if not (text.isascii() and text.isidentifier()):
        raise InvalidArgument(f"a variable is named {text!r}; it must be an ASCII identifier")
    return variable(text)


def _check_operation(op: str, args: tuple[Value, ...]) -> None:
    if ARITY.get(op) != len(args):
        raise InvalidArgument(f"there is no operation {op!r} of {len(args)} arguments")


@functools.lru_cache(64)  # an op is validated again at each of its sizes
def check_formulas(what: str, *formulas: Expr, of_integers: bool = False) -> None:
    """Refuse a user's formulas if they are too large, or were put together by hand from unknown operations."""
    nodes = [node for formula in formulas for node in formula.nodes()]
    if len(nodes) > MAX_NODES:
        raise InvalidArgument(f"{what} has {len(nodes)} operations, variables and constants; the limit is {MAX_NODES}")
    for node in nodes:
        _check_operation(node.op, node.args)
        if node.op in ONLY_ON_INTEGERS and not of_integers:
            raise InvalidArgument(f"{what} uses {node.op}; that needs integers throughout, as in an IntegerMap")


def non_integer_term(formula: Expr) -> Expr | None:
    """Return a number or an operation that has no place in a formula of integers, if the formula has one."""
    for node in formula.nodes():
        is_whole_number = node.op == "constant" and node.number.is_integer() and abs(node.number) < EXACT_IN_F64
        if not is_whole_number and node.op not in _ON_INTEGERS:
            return node
    return None


def variable(name: str) -> Expr:
    """Return the formula that reads the value of this name."""
    return Expr("variable", text=name)


def lift(value: Value) -> Expr:
    """Return a number, a formula or a condition as a formula that gives a number."""
    if isinstance(value, Expr):
        return where(value, 1, 0) if value.op in _CONDITIONS else value
    if isinstance(value, bool):
        raise InvalidArgument(f"a formula holds {value}; == and != compare whole formulas, so use equal or not_equal")
    if not isinstance(value, numbers.Real):
        raise InvalidArgument(f"a formula holds a {type(value).__name__}; it takes only numbers and other formulas")
    try:
        return Expr("constant", text=float(value).hex())
    except OverflowError:
        raise InvalidArgument(f"a formula holds {reprlib.repr(value)}; it must be within the range of f64") from None


def _as_condition(value: Value) -> Expr:
    """Return the condition that the value is not 0. This undoes what `lift` does to a condition."""
    if isinstance(value, Expr) and value.op in _CONDITIONS:
        return value
    number = lift(value)
    is_lifted_condition = number.op == "where" and number.args[1:] == (lift(1), lift(0))
    return number.args[0] if is_lifted_condition else not_equal(number, 0)


def call(op: str, *args: Value) -> Expr:
    """Return the operation `op` on `args`, each converted to the number or the condition that it takes.

    The tree spells these conversions out, because OpenCL's true is 1 in a scalar and -1 in a vector.
    """
    conditions = _TAKE_CONDITIONS.get(op, 0)
    return Expr(op, (*map(_as_condition, args[:conditions]), *map(lift, args[conditions:])))


def trace(function: Callable[..., Value]) -> Expr:
    """Return the formula that `function` computes, over variables named after its parameters."""
    return lift(function(*map(variable, inspect.signature(function).parameters)))


def _function(op: str) -> Callable[..., Expr]:
    """Return the function of one number for `op`. It takes extra arguments only to refuse them in our own words."""
    return lambda x, *extra: _checked(op, (x, *extra))


sqrt = _function("sqrt")
exp = _function("exp")
expm1 = _function("expm1")
log = _function("log")
log1p = _function("log1p")
tanh = _function("tanh")
sin = _function("sin")
cos = _function("cos")
floor = _function("floor")
rint = _function("rint")


def where(condition: Value, a: Value, b: Value) -> Expr:
    """Return a where the condition is not 0, and else b."""
    return call("where", condition, a, b)


def equal(a: Value, b: Value) -> Expr:
    return call("eq", a, b)


def not_equal(a: Value, b: Value) -> Expr:
    return call("ne", a, b)


def logical_not(x: Value) -> Expr:
    return equal(x, 0)


def maximum(a: Value, b: Value) -> Expr:
    """Return the larger value, or NaN if either is NaN."""
    return where((lift(a) > b) | not_equal(a, a), a, b)


def minimum(a: Value, b: Value) -> Expr:
    """Return the smaller value, or NaN if either is NaN."""
    return where((lift(a) < b) | not_equal(a, a), a, b)


def bitwise_and(a: Value, b: Value) -> Expr:
    """Return the bits that two integers share. The operator & is the logical one."""
    return call("bit_and", a, b)


def bitwise_or(a: Value, b: Value) -> Expr:
    """Return the bits that either of two integers has. The operator | is the logical one."""
    return call("bit_or", a, b)


def truncated_divide(a: Value, b: Value) -> Expr:
    """Return the quotient of two integers, rounded towards 0 as in C. `//` rounds down. A divisor of 0 gives 0."""
    return call("trunc_div", a, b)


def truncated_remainder(a: Value, b: Value) -> Expr:
    """Return the remainder with the sign of a, as in C. That of `%` has the sign of b. A divisor of 0 gives 0."""
    return _remainder("trunc_div", a, b)


def _remainder(division: str, a: Value, b: Value) -> Expr:
    return where(equal(b, 0), 0, a - call(division, a, b) * b)


def clamp(x: Value, low: Value, high: Value) -> Expr:
    """Return x, limited to the range from low to high. NaN stays NaN."""
    return where(lift(x) < low, low, where(lift(x) > high, high, x))
