"""Attaches the methods that `primlib.graph.ir` declares, so that it need not import the layers above it.

`primlib.graph` imports this module, so every value and graph has them. The layers below call the functions by name.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from primlib.graph import saving
from primlib.graph.ir import Graph, Value
from primlib.graph.ops import elementwise, layers, movement, reductions, shapes
from primlib.graph.program import Program
from primlib.runtime.engine import Engine


def _reflected(function: Callable[[Any, Any], Value]) -> Callable[[Value, Any], Value]:
    """The method that Python calls when the value is the right operand."""
    return lambda self, other: function(other, self)


def _compile(self: Graph, engine: Engine | None = None, **options: Any) -> Program:
    """Compile the graph for an engine. See `Program` for the options."""
    return Program(self, engine, **options)


_VALUE_METHODS: dict[str, Any] = {
    "__add__": elementwise.add,
    "__radd__": _reflected(elementwise.add),
    "__sub__": elementwise.sub,
    "__rsub__": _reflected(elementwise.sub),
    "__mul__": elementwise.mul,
    "__rmul__": _reflected(elementwise.mul),
    "__truediv__": elementwise.div,
    "__rtruediv__": _reflected(elementwise.div),
    "__pow__": elementwise.pow,
    "__rpow__": _reflected(elementwise.pow),
    "__matmul__": layers.matmul,
    "__rmatmul__": _reflected(layers.matmul),
    "__and__": elementwise.logical_and,
    "__rand__": _reflected(elementwise.logical_and),
    "__or__": elementwise.logical_or,
    "__ror__": _reflected(elementwise.logical_or),
    "__lt__": elementwise.less,
    "__le__": elementwise.less_equal,
    "__gt__": elementwise.greater,
    "__ge__": elementwise.greater_equal,
    "__getitem__": movement.slice,
    "__neg__": elementwise.neg,
    "__abs__": elementwise.abs,
    "__invert__": elementwise.logical_not,
    "astype": elementwise.astype,
    "reshape": shapes.reshape,
    "transpose": shapes.transpose,
    "sum": reductions.sum,
    "mean": reductions.mean,
    "min": reductions.min,
    "max": reductions.max,
    "T": property(shapes.transpose),
}
_GRAPH_METHODS: dict[str, Any] = {"compile": _compile, "save": saving.save}

for _name, _method in _VALUE_METHODS.items():
    setattr(Value, _name, _method)
for _name, _method in _GRAPH_METHODS.items():
    setattr(Graph, _name, _method)
