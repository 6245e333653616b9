"""PyTorch's symbolic sizes. Each of its symbols becomes a `Dim` of the same name."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from primlib.dims import Dim, Size, dims_of
from primlib.errors import NeedsFixedSize, Unimplemented
from primlib.interop.torch.aten.types import torch

Sizes = Mapping[str, int]  # by the name of a symbol
Meanings = Mapping[str, Size]  # what each symbol is in one program: a Dim, or an int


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


def as_size(size: Any, meanings: Meanings) -> Size:
    """The size with each symbol replaced by its meaning."""
    expression = expression_of(size)
    own: dict[str, Any] = {name: meanings[name] for name in symbols_of(expression)}
    if not dims_of(*own.values()):
        return evaluate(expression, own)
    if expression.is_Symbol:
        return meanings[expression.name]
    terms = [as_size(term, meanings) for term in expression.args]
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


class SymbolPolicy:
    """Which symbols are Dims in the programs of one segment. At first all are, and each failure gives some of that up.

    `dims` has the symbols that occur in the dims of tensors. Any other is a number, such as the start of a slice.
    """

    def __init__(self, dims: set[str]) -> None:
        self._dims = dims
        self._fixed: set[str] = set()
        self._merges_equals = False  # PyTorch may know from a guard that two symbols are equal, and keep both

    def meanings(self, sizes: Sizes) -> Meanings:
        first_with: dict[int, str] = {}
        meanings: dict[str, Size] = {}
        for name, size in sizes.items():
            if name in self._fixed:
                meanings[name] = size
            else:
                meanings[name] = _dim(first_with.setdefault(size, name) if self._merges_equals else name)
        return meanings

    def yield_to(self, error: Exception, sizes: Sizes) -> None:
        """Make the smallest change that may avoid an error. In the end every symbol is fixed."""
        blamed = {dim.name for dim in error.dims} if isinstance(error, NeedsFixedSize) else sizes.keys() - self._dims
        if blamed - self._fixed:
            self._fixed |= blamed
        elif not self._merges_equals:
            self._merges_equals = True
        else:
            self._fixed |= sizes.keys()


_dim = functools.cache(Dim)


class SymbolSource(NamedTuple):
    """Where a call of a graph shows the value of a symbol."""

    position: int  # of the input
    axis: int | None  # or None if the input is the size itself


def find_sources(inputs: Sequence[Any]) -> dict[str, SymbolSource]:
    """The source of each symbol that is one of the traced inputs, or one of their dims."""
    sources = {}
    for position, x in enumerate(inputs):
        candidates = dict(enumerate(x.shape)) if isinstance(x, torch.Tensor) else {None: x}
        for axis, size in candidates.items():
            if isinstance(size, torch.SymInt) and getattr(expression_of(size), "is_Symbol", False):
                sources[expression_of(size).name] = SymbolSource(position, axis)
    return sources


def read_sizes(sources: Mapping[str, SymbolSource], inputs: Sequence[Any]) -> dict[str, int]:
    return {name: inputs[at] if axis is None else inputs[at].shape[axis] for name, (at, axis) in sources.items()}
