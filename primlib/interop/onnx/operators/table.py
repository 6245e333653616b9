"""An operator is a function of a context, its inputs by position, and its attributes by keyword."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

import primlib.graph as g
from primlib.dtypes import DTYPES
from primlib.errors import Unimplemented
from primlib.expr import Expr, floor
from primlib.graph import Graph, Value

MAX_TABLE = 2**28  # elements, of a tensor that the host computes from smaller ones
Function = TypeVar("Function", bound=Callable[..., Any])
Known = np.ndarray | Value
# Who computes a node of constants: ONNX's evaluator, the operator's function on the arrays, or else the program.
OnConstants = Literal["evaluator", "function", "never"]


def dims_of(x: Any) -> tuple[int, ...]:
    return x.dims if isinstance(x, Value) else x.shape


def check_table(dims: Sequence[int]) -> None:
    if math.prod(dims) > MAX_TABLE:
        raise Unimplemented(f"it needs a constant of dims {tuple(dims)}; the limit is {MAX_TABLE} elements")


@dataclass
class Context:
    graph: Graph
    opset: int
    has_f64: bool
    types: Sequence[Any] = ()  # of the current node's inputs, as NumPy's: a Value's own is only how it is stored
    outputs: int = 1  # that the current node names
    indexings: list[tuple[Value, int]] = field(default_factory=list)  # indices, each with the size of its axis

    @property
    def is_whole(self) -> bool:
        """Whether the first input holds integers."""
        return self.types[0].kind in "biu"

    def map(self, function: Callable[..., Expr], *values: Value, dtype: str | None = None) -> Value:
        """`function` of each element, in the first value's type. Integers wrap around."""
        dtype = dtype or values[0].dtype
        if dtype in ("s8", "u8") or (dtype == "s32" and self.has_f64):
            return g.elementwise(lambda *xs: wrapped(function(*xs), dtype), *values, dtype=dtype)
        return g.elementwise(function, *values, dtype=dtype)

    def test(self, function: Callable[..., Expr], *values: Value) -> Value:
        return g.elementwise(function, *values, dtype="u8")


def wrapped(x: Expr, dtype: str) -> Expr:
    period = 2 ** DTYPES[dtype].bits
    return x - period * floor((x - DTYPES[dtype].lowest) * (1 / period))


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    known: Collection[int]  # the inputs that it takes as arrays, because dims depend on them
    outputs: float  # the most that it gives
    on_constants: OnConstants
    choices: Mapping[str, Collection[Any]]  # attributes of which it takes only some values

    def faults(self, inputs: int, outputs: int, attributes: Mapping[str, Any]) -> Iterator[str]:
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        kinds = [parameter.kind for parameter in parameters]
        taken = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        if inputs > taken and inspect.Parameter.VAR_POSITIONAL not in kinds:
            yield f"more than {taken} inputs"
        if outputs > self.outputs:
            yield f"more than {self.outputs} output" + "s" * (self.outputs > 1)
        names = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
        for name, value in attributes.items():
            if name not in names or (name in self.choices and value not in self.choices[name]):
                yield f"{name}={value!r:.40}"


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str, known: Collection[int] = (), outputs: float = 1, on_constants: OnConstants = "evaluator",
    **choices: Collection[Any],
) -> Callable[[Function], Function]:  # fmt: skip
    def enter(function: Function) -> Function:
        OPERATORS[name] = Operator(function, known, outputs, on_constants, choices)
        return function

    return enter


layer = functools.partial(operator, on_constants="never")  # the evaluator is slow on these, and wrong on some
view = functools.partial(operator, on_constants="function")
