"""Formulas and numbers as OpenCL C."""

from __future__ import annotations

import ctypes
import math
from decimal import Decimal

from primlib.expr import Expr

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
# Comparisons give an int or a vector of them, and `?:` reads either.
TESTS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&", "or": "|"}
_FORMS = {"neg": "-{}", "abs": "fabs({})", "where": "{} ? {} : {}"}


def literal(value: float, real: str = "float") -> str:
    """The nearest float or double, exactly and in any locale: a compiler may round other decimals either way."""
    value, suffix = (ctypes.c_float(value).value, "f") if real == "float" else (float(value), "")
    if not math.isfinite(value):
        text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        return text if suffix else f"(double){text}"
    if abs(value) < 2**24 and Decimal(repr(value)) == Decimal(value) and len(repr(value)) <= 11:
        return f"{value!r}{suffix}"
    mantissa, exponent = value.hex().split("p")
    return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}{suffix}"


def vector(scalar_type: str, width: int) -> str:
    return scalar_type if width == 1 else f"{scalar_type}{width}"


def function(name: str, formula: Expr, width: int, scalar: str = "float") -> str:
    """A function of the formula's variables, in their order, on `width` floats at once."""
    real, texts = vector(scalar, width), {}
    truth = vector("long" if scalar == "double" and width > 1 else "int", width)
    lines: list[str] = []
    for node in formula.nodes():
        if node.op == "variable":
            texts[node] = node.text
        elif node.op == "constant":
            texts[node] = literal(node.number, scalar) if width == 1 else f"({real})({literal(node.number, scalar)})"
        elif node is formula:
            texts[node] = operation(node.op, [texts[arg] for arg in node.args])
        else:
            texts[node] = f"t{len(lines)}"
            kind = truth if node.op in TESTS else real
            lines.append(f"const {kind} {texts[node]} = {operation(node.op, [texts[arg] for arg in node.args])};")
    parameters = ", ".join(f"{real} {variable}" for variable in formula.variables()) or "void"
    return "\n".join([f"static inline {real} {name}({parameters}) {{", *lines, f"return {texts[formula]};", "}"])


def operation(op: str, args: list[str]) -> str:
    if symbol := _OPERATORS.get(op) or TESTS.get(op):
        return f" {symbol} ".join(args)
    return _FORMS[op].format(*args) if op in _FORMS else f"{op}({', '.join(args)})"
