"""Formulas on arrays, and the primitives that are one formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from primlib.expr import Expr
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
from primlib.primitives.reorder import Reorder

Arrays = dict[str, np.ndarray]

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": lambda base, exponent: np.power(base, np.full_like(base, exponent)),  # a scalar 0.5 would become sqrt
    "neg": np.negative,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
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
    for node in formula.nodes():
        if node.args:
            values[node] = _OPERATIONS[node.op](*(values[arg] for arg in node.args))
        else:
            values[node] = variables[node.text] if node.op == "variable" else node.number
    return np.asarray(values[formula], np.float64)


def elementwise(op: EltwiseForward | EltwiseBackward | Reorder, arrays: Arrays) -> Arrays:
    return {op.outputs[0].name: evaluate(op.formula, arrays)}
