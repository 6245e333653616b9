"""Formulas on arrays, and the primitives that are one formula."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from primlib.expr import Expr

Arrays = dict[str, np.ndarray]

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
    values: dict[Expr, Any] = {}
    nodes = formula.nodes()
    last_reader = {arg: node for node in nodes for arg in node.args}
    for node in nodes:
        if node.args:
            values[node] = _OPERATIONS[node.op](*(values[arg] for arg in node.args))
            for arg in {arg for arg in node.args if last_reader[arg] is node}:
                del values[arg]
        else:
            values[node] = variables[node.text] if node.op == "variable" else node.number
    return np.asarray(values[formula], np.float64)


def elementwise(op: Any, arrays: Arrays) -> Arrays:
    """Any op that has a `formula`."""
    return {op.outputs[0].name: evaluate(op.formula, arrays)}
