"""Einsum, as a chain of matrix products from left to right."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import primlib.graph as g
from primlib.errors import InvalidArgument
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, layer


class _Labelled(NamedTuple):
    """A tensor with a label for each axis. A letter is its own label, and the axes of `...` have digits."""

    value: Value
    labels: str

    def size(self, labels: Sequence[str]) -> int:
        return math.prod(self.value.dims[self.labels.index(label)] for label in labels)

    def in_order(self, labels: Sequence[str]) -> Value:
        return self.value.transpose([self.labels.index(label) for label in labels])


@layer("Einsum")
def einsum(context: Context, *values: Value, equation: str) -> Value:
    terms, output = _parse(equation, [value.ndim for value in values])
    if context.has_integers:
        values = tuple(value.astype("s64") for value in values)
    result, *others = (_on_diagonals(context, _Labelled(value, labels)) for value, labels in zip(values, terms))
    for number, other in enumerate(others, 1):
        result = _product(context, result, other, kept=output + "".join(terms[number + 1 :]))
    return _summed(result, output).in_order(output)


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each input, and those of the output."""
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    texts = inputs.split(",")
    error = InvalidArgument(f"equation is {equation!r}; it must label each axis of inputs of the ranks {ranks}")
    if len(texts) != len(ranks) or any(letter.isdigit() for letter in equation):
        raise error
    unnamed = [rank - len(text.replace("...", "")) for text, rank in zip(texts, ranks)]
    digits = "01234567"[: max(unnamed)]
    terms = [text.replace("...", digits[len(digits) - count :], 1) for text, count in zip(texts, unnamed)]
    labels = "".join(terms)
    if arrow:
        output = output.replace("...", digits, 1)
    else:
        output = digits + "".join(sorted(label for label in labels if label.isalpha() and labels.count(label) == 1))
    is_output_valid = len(set(output)) == len(output) and set(output) <= set(labels)
    if [len(term) for term in terms] != list(ranks) or not all(map(str.isalnum, labels)) or not is_output_valid:
        raise error
    return terms, output


def _on_diagonals(context: Context, x: _Labelled) -> _Labelled:
    """x with each label once. Of two axes with one label, the elements on their diagonal stay."""
    for label in x.labels:
        if x.labels.count(label) > 1:
            first = x.labels.index(label)
            second = x.labels.index(label, first + 1)
            rest = [axis for axis in range(x.value.ndim) if axis not in (first, second)]
            square = x.value.transpose([*rest, first, second])
            *outer, size, other_size = square.dims
            if not context.assume.equal(size, other_size):
                raise InvalidArgument(f"{label!r} labels axes of {size} and {other_size} elements; they must be equal")
            diagonal = square.reshape([*outer, size * size])[..., :: context.assume.fixed(size) + 1]
            return _on_diagonals(context, _Labelled(diagonal, "".join(x.labels[axis] for axis in rest) + label))
    return x


def _summed(x: _Labelled, kept: Collection[str]) -> _Labelled:
    """x, summed along the axes whose labels are not `kept`."""
    axes = [axis for axis, label in enumerate(x.labels) if label not in kept]
    return _Labelled(x.value.sum(axes), "".join(label for label in x.labels if label in kept))


def _without_broadcasts(x: _Labelled, other: _Labelled) -> _Labelled:
    """x without those axes of 1 that are longer in the other factor."""
    stretched = [label for label in x.labels if label in other.labels and x.size(label) == 1 != other.size(label)]
    return _summed(x, set(x.labels) - set(stretched))


def _product(context: Context, a: _Labelled, b: _Labelled, kept: str) -> _Labelled:
    """The product of two factors, summed along the labels that are not `kept`."""
    for label in a.labels:
        if label in b.labels:
            context.assume.broadcast([a.size(label)], [b.size(label)])
    a, b = _without_broadcasts(a, b), _without_broadcasts(b, a)
    a, b = _summed(a, kept + b.labels), _summed(b, kept + a.labels)
    shared = [label for label in a.labels if label in b.labels]
    if any(a.size(label) != b.size(label) for label in shared):
        raise InvalidArgument(f"the factors have dims {a.value.dims} and {b.value.dims}; {shared} must agree in them")
    batch = [label for label in shared if label in kept]
    depth = [label for label in shared if label not in kept]
    rows = [label for label in a.labels if label not in shared]
    columns = [label for label in b.labels if label not in shared]
    batch_dims = [a.size(label) for label in batch]
    left = a.in_order(batch + rows + depth).reshape([*batch_dims, a.size(rows), a.size(depth)])
    right = b.in_order(batch + depth + columns).reshape([*batch_dims, b.size(depth), b.size(columns)])
    product = (left[..., None] * right[..., None, :, :]).sum(-2) if context.has_integers else g.matmul(left, right)
    dims = [*batch_dims, *(a.size(label) for label in rows), *(b.size(label) for label in columns)]
    return _Labelled(product.reshape(dims), "".join(batch + rows + columns))
