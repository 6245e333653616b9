"""An operator is a function of a context, its inputs by position, and its attributes by keyword."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import primlib.graph as g
from primlib.dtypes import DTYPES
from primlib.expr import Expr, floor
from primlib.graph import Graph, Value

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass
class Context:
    graph: Graph
    has_f64: bool
    outputs: int = 1  # that the current node names
    ranges: dict[Value, int] = field(default_factory=dict)  # indices, and the size of the shortest axis that they index

    def exact(self, x: Value) -> Value:
        """In a type whose arithmetic keeps every digit of an integer, as far as the device has one."""
        return x.astype("f64") if x.dtype == "s32" and self.has_f64 else x

    def map(self, function: Callable[..., Expr], *values: Value, dtype: str | None = None) -> Value:
        """`function` of each element, in the first value's type. Integers of 8 bits wrap around."""
        dtype = dtype or values[0].dtype
        lowest = DTYPES[dtype].lowest

        def wrapped(*arguments: Expr) -> Expr:
            result = function(*arguments)
            return result - 256 * floor((result - lowest) / 256)

        return g.elementwise(wrapped if dtype in ("s8", "u8") else function, *map(self.exact, values), dtype=dtype)

    def test(self, function: Callable[..., Expr], *values: Value) -> Value:
        return g.elementwise(function, *map(self.exact, values), dtype="u8")


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    known: Collection[int]  # the inputs that it takes as arrays, because dims depend on them
    outputs: float  # the most that it gives
    choices: Mapping[str, Collection[Any]]  # attributes of which it takes only some values

    def faults(self, node: Any, outputs: int, attributes: Mapping[str, Any]) -> Iterator[str]:
        parameters = list(inspect.signature(self.function).parameters.values())[1:]
        kinds = [parameter.kind for parameter in parameters]
        taken = kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        if len(node.input) > taken and inspect.Parameter.VAR_POSITIONAL not in kinds:
            yield f"more than {taken} inputs"
        if outputs > self.outputs:
            yield f"more than {self.outputs} output" + "s" * (self.outputs > 1)
        names = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
        for name, value in attributes.items():
            if name not in names or value not in self.choices.get(name, [value]):
                yield f"{name}={value!r:.40}"


OPERATORS: dict[str, Operator] = {}


def operator(
    name: str, known: Collection[int] = (), outputs: float = 1, **choices: Collection[Any]
) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        OPERATORS[name] = Operator(function, known, outputs, choices)
        return function

    return enter
