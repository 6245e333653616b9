"""What the families' functions share: their type, and the evaluation of formulas on arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from primlib.expr import Expr

Arrays = dict[str, np.ndarray]  # by argument, in float64 and in logical dims
Reference = Callable[[Any, Arrays], Arrays]  # from an op and its inputs to its outputs

_OPERATIONS: dict[str, Callable[..., Any]] = {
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
    "floor": np.floor,
    "rint": np.rint,
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "where": np.where,
}


def evaluate(formula: Expr, variables: Arrays) -> np.ndarray:
    """Return the formula's value. Each intermediate array is dropped after its last use, to save memory."""
    values: dict[Expr, Any] = {}
    nodes = formula.nodes()
    last_reader = {arg: node for node in nodes for arg in node.args}
    for node in nodes:
        if node.op == "variable":
            values[node] = variables[node.text]
        elif node.op == "constant":
            values[node] = node.number
        else:
            values[node] = _OPERATIONS[node.op](*(values[arg] for arg in node.args))
        for arg in set(node.args):
            if last_reader[arg] is node:
                del values[arg]
    return np.asarray(values[formula], np.float64)


def by_formula(op: Any, arrays: Arrays) -> Arrays:
    """Compute an op whose one output is its `formula`."""
    return {op.outputs[0].name: evaluate(op.formula, arrays)}
