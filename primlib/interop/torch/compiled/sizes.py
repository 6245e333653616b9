"""PyTorch's symbolic sizes. Each of its symbols becomes a `Dim` of the same name."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from primlib.dims import Dim, Size
from primlib.errors import Unimplemented
from primlib.interop.torch.aten.types import torch

Sizes = Mapping[str, int]  # by the name of a symbol


def expression_of(size: Any) -> Any:
    """A size as an int, or as a SymPy expression. Unlike a SymInt, that can be compared without a side effect."""
    expression = size.node.expr if isinstance(size, torch.SymInt) else size
    return int(expression) if getattr(expression, "is_Integer", False) else expression


def symbols_of(*sizes: Any) -> set[str]:
    expressions = map(expression_of, sizes)
    return {symbol.name for each in expressions for symbol in getattr(each, "free_symbols", ())}


def evaluate(size: Any, sizes: Sizes) -> int:
    expression = expression_of(size)
    if isinstance(expression, int):
        return expression
    return _evaluate(expression, tuple((symbol, sizes[symbol.name]) for symbol in expression.free_symbols))


@functools.lru_cache(4096)
def _evaluate(expression: Any, values: tuple[tuple[Any, int], ...]) -> int:
    return int(expression.subs(values))


def as_size(size: Any, fixed: Sizes) -> Size:
    """The size as an expression of Dims. The symbols in `fixed` are replaced by their values."""
    expression = expression_of(size)
    if symbols_of(expression) <= fixed.keys():
        return evaluate(expression, fixed)
    if expression.is_Symbol:
        return Dim(expression.name)
    terms = [as_size(term, fixed) for term in expression.args]
    match type(expression).__name__, terms:
        case "Add", _:
            return sum(terms)
        case "Mul", _:
            return math.prod(terms)
        case "Pow" | "PowByNatural", [base, int(exponent)] if exponent > 0:
            return math.prod([base] * exponent)
        case "FloorDiv" | "CleanDiv", [dividend, divisor]:
            return dividend // divisor
        case "Mod" | "PythonMod", [dividend, divisor]:
            return dividend % divisor
    raise Unimplemented(f"the size {expression} is no expression of named dims")


class Source(NamedTuple):
    """Where a call of a graph shows the value of a symbol."""

    position: int  # of the input
    axis: int | None  # or None if the input is the size itself


def find_sources(inputs: Sequence[Any]) -> dict[str, Source]:
    """The source of each symbol that is one of the traced inputs, or one of their dims."""
    sources = {}
    for position, x in enumerate(inputs):
        candidates = dict(enumerate(x.shape)) if isinstance(x, torch.Tensor) else {None: x}
        for axis, size in candidates.items():
            if isinstance(size, torch.SymInt) and getattr(expression_of(size), "is_Symbol", False):
                sources[expression_of(size).name] = Source(position, axis)
    return sources


def read_sizes(sources: Mapping[str, Source], inputs: Sequence[Any]) -> dict[str, int]:
    return {name: inputs[at] if axis is None else inputs[at].shape[axis] for name, (at, axis) in sources.items()}
