"""Operators whose data decide the size of their result, rewritten so that only a count does.

Each becomes an operator of the domain "primlib" that gives a padded result and its count, and a Slice up to the count.
A stage then ends before the Slice, as it does before any other operator whose dims the model computes. The operators
of that domain are in `operators/selection.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from primlib.interop.onnx.reading import DOMAINS, OWN_DOMAIN, onnx
from primlib.interop.onnx.survey import attributes


class _Rewriting:
    """Collects the nodes that replace those of a graph."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.replaced: Any = None  # the node at hand, which the new ones are named after
        self._places: dict[str, str] = {}  # a model often asks many times where one mask is true

    def add(self, kind: str, *inputs: str, outputs: Sequence[str], **options: Any) -> None:
        domain, _, op_type = kind.rpartition(".")
        name = self.replaced.name or self.replaced.output[0]
        self.nodes.append(onnx.helper.make_node(op_type, inputs, outputs, name, domain=domain, **options))

    def new_names(self, count: int) -> list[str]:
        owner = next(filter(None, self.replaced.output))
        return [f"{owner}:{len(self.nodes)}:{number}" for number in range(count)]

    def value(self, kind: str, *inputs: str, **options: Any) -> str:
        """Add a node with one result, and return the name of that."""
        outputs = self.new_names(1)
        self.add(kind, *inputs, outputs=outputs, **options)
        return outputs[0]

    def numbers(self, *values: int) -> str:
        return self.value("Constant", value=onnx.numpy_helper.from_array(np.array(values, np.int64)))

    def first(self, x: str, count: str) -> str:
        """The first elements of x along its first axis."""
        return self.value("Slice", x, self.numbers(0), count)

    def places(self, mask: str) -> str:
        """Where the flattened mask is not 0."""
        if mask not in self._places:
            padded, count = self.new_names(2)
            self.add(f"{OWN_DOMAIN}.PaddedPlaces", mask, outputs=[padded, count])
            self._places[mask] = self.first(padded, count)
        return self._places[mask]

    def along_axis(self, x: str, axis: int | None) -> tuple[str, int]:
        """x and the axis, or without an axis the flattened x and 0."""
        return (self.value("Reshape", x, self.numbers(-1)), 0) if axis is None else (x, axis)


def _non_zero(new: _Rewriting, node: Any) -> None:
    (x,) = node.input
    new.add(f"{OWN_DOMAIN}.Coordinates", new.places(x), new.value("Shape", x), outputs=node.output)


def _compress(new: _Rewriting, node: Any) -> None:
    x, axis = new.along_axis(node.input[0], attributes(node).get("axis"))
    length = new.value("Gather", new.value("Shape", x), new.numbers(axis))
    new.add("Gather", x, new.places(new.first(node.input[1], length)), outputs=node.output, axis=axis)


def _unique(new: _Rewriting, node: Any) -> None:
    options = attributes(node)
    x, axis = new.along_axis(node.input[0], options.get("axis"))
    firsts, inverse, counts, count = padded = new.new_names(4)
    new.add(f"{OWN_DOMAIN}.PaddedUnique", x, outputs=padded, axis=axis, sorted=options.get("sorted", 1))
    firsts = new.first(firsts, count)
    results = new.value("Gather", x, firsts, axis=axis), firsts, inverse, new.first(counts, count)
    for result, name in zip(results, node.output):
        if name:
            new.add("Identity", result, outputs=[name])


def _non_max_suppression(new: _Rewriting, node: Any) -> None:
    kept = new.value(f"{OWN_DOMAIN}.PaddedSuppression", *node.input, **attributes(node))
    places = new.places(new.value("Greater", kept, new.numbers(-1)))
    new.add(f"{OWN_DOMAIN}.SelectedBoxes", kept, places, outputs=node.output)


def _bit_cast(new: _Rewriting, node: Any) -> None:
    """See bits.py."""
    to = attributes(node)["to"]
    new.add(f"{OWN_DOMAIN}.InRange", new.value("BitCast", *node.input, to=to), outputs=node.output, to=to)


_REWRITERS: dict[str, Callable[[_Rewriting, Any], None]] = {
    "BitCast": _bit_cast,
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "Unique": _unique,
}


def with_counts(nodes: Iterable[Any]) -> list[Any]:
    """The nodes, with each of those operators rewritten."""
    new = _Rewriting()
    for node in nodes:
        if node.domain in DOMAINS and node.op_type in _REWRITERS and any(node.output):
            new.replaced = node
            _REWRITERS[node.op_type](new, node)
        else:
            new.nodes.append(node)
    return new.nodes


def counted_range(node: Any) -> list[Any]:
    """The nodes for a Range whose bounds are floats that the model computes. Only its length is read back."""
    new = _Rewriting()
    new.replaced = node
    start, _, delta = node.input
    count = new.value(f"{OWN_DOMAIN}.RangeLength", *node.input)
    new.add(f"{OWN_DOMAIN}.RangeOfLength", start, delta, count, outputs=node.output)
    return new.nodes
