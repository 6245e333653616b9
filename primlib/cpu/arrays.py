"""What the families' functions share: their type, and the evaluation of formulas on arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from primlib.expr import F32_EXPONENT, Expr

Arrays = dict[str, np.ndarray]  # by argument, in logical dims; in float64, or in int64 where that would lose digits
Operations = dict[str, Callable[..., Any]]  # by their names in a formula
Reference = Callable[[Any, Arrays], Arrays]  # from an op and its inputs to its outputs

OPERATIONS: Operations = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "fmod": np.fmod,
    "floor": np.floor,
    "rint": np.rint,
    "to_f32": lambda x: np.float64(np.float32(x)),
    "binade": lambda x: np.float64((np.float32(x).view(np.int32) & F32_EXPONENT).view(np.float32)),
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "where": np.where,
}


def evaluate(formula: Expr, variables: Arrays) -> np.ndarray:
    """Return the formula's value in float64. A formula that only names an array of integers gives that array."""
    if formula.op == "variable" and np.asarray(variables[formula.text]).dtype == np.int64:
        return np.asarray(variables[formula.text])
    return evaluate_with(OPERATIONS, np.float64, formula, variables)


def evaluate_with(operations: Operations, kind: type, formula: Expr, variables: Arrays) -> np.ndarray:
    """Return the formula's value in the type `kind`. Each intermediate array is dropped after its last use."""
    values: dict[Expr, Any] = {}
    nodes = formula.nodes()
    last_reader = {arg: node for node in nodes for arg in node.args}
    for node in nodes:
        if node.op == "variable":
            values[node] = np.asarray(variables[node.text], kind)
        elif node.op == "constant":
            values[node] = kind(node.number)
        else:
            values[node] = operations[node.op](*(values[arg] for arg in node.args))
        for arg in set(node.args):
            if last_reader[arg] is node:
                del values[arg]
    return np.asarray(values[formula], kind)


def by_formula(op: Any, arrays: Arrays) -> Arrays:
    """Compute an op whose one output is its `formula`."""
    return {op.outputs[0].name: evaluate(op.formula, arrays)}
