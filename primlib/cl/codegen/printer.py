"""Prints formulas and numbers as OpenCL C."""

from __future__ import annotations

import ctypes
import math
from decimal import Decimal

from primlib.expr import F32_EXPONENT, Expr

_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
# Comparisons give an int or a vector of them, and `?:` reads either.
TESTS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&", "or": "|"}
_INFIX = _ARITHMETIC | TESTS
_FORMS = {"neg": "-{}", "abs": "fabs({})", "where": "{} ? {} : {}"}


def literal(value: float, real: str = "float") -> str:
    """The float or double that is nearest to `value`.

    A compiler may round an inexact decimal either way, so only short, exact numbers are decimal, and the others are
    hexadecimal.
    """
    value = ctypes.c_float(value).value if real == "float" else float(value)
    if not math.isfinite(value):
        return _nan_or_infinity(value) if real == "float" else f"(double){_nan_or_infinity(value)}"
    suffix = "f" if real == "float" else ""
    decimal = repr(value)
    is_short = abs(value) < 2**24 and len(decimal) <= 11
    if is_short and Decimal(decimal) == Decimal(value):
        return decimal + suffix
    mantissa, exponent = value.hex().split("p")
    return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}{suffix}"


def _nan_or_infinity(value: float) -> str:
    if math.isnan(value):
        return "NAN"
    return "INFINITY" if value > 0 else "-INFINITY"


def vector(scalar_type: str, width: int) -> str:
    """The C type of `width` scalars, such as `float8`."""
    return scalar_type if width == 1 else f"{scalar_type}{width}"


def function(name: str, formula: Expr, width: int, scalar: str = "float") -> str:
    """A C function that computes the formula on `width` floats at once. It takes `formula.variables()` in order.

    Each operation is a statement of its own, so that the compiler fuses no products that `fast_math` has left apart.
    """
    real = vector(scalar, width)
    truth = vector("long" if scalar == "double" and width > 1 else "int", width)
    texts: dict[Expr, str] = {}
    statements: list[str] = []
    for node in formula.nodes():
        if node.op == "variable":
            texts[node] = node.text
        elif node.op == "constant":
            number = literal(node.number, scalar)
            texts[node] = number if width == 1 else f"({real})({number})"
        elif node.op == "to_f32":
            texts[node] = f"convert_{real}(convert_{vector('float', width)}({texts[node.args[0]]}))"
        elif node.op == "binade":
            single = vector("float", width)
            bits = f"as_{vector('int', width)}(convert_{single}({texts[node.args[0]]}))"
            texts[node] = f"convert_{real}(as_{single}({bits} & {F32_EXPONENT:#x}))"
        elif node is formula:
            texts[node] = operation(node.op, [texts[arg] for arg in node.args])
        else:
            texts[node] = f"t{len(statements)}"
            kind = truth if node.op in TESTS else real
            statements.append(f"const {kind} {texts[node]} = {operation(node.op, [texts[arg] for arg in node.args])};")
    parameters = ", ".join(f"{real} {variable}" for variable in formula.variables()) or "void"
    return "\n".join([f"static inline {real} {name}({parameters}) {{", *statements, f"return {texts[formula]};", "}"])


def operation(op: str, args: list[str]) -> str:
    """One operation of a formula, on arguments that are names or literals."""
    if op in _INFIX:
        return f" {_INFIX[op]} ".join(args)
    if op == "neg" and args[0].startswith("-"):  # two signs in a row would be C's decrement
        return args[0].removeprefix("-")
    if op in _FORMS:
        return _FORMS[op].format(*args)
    return f"{op}({', '.join(args)})"
