"""The C for one of Winograd's transforms: a small constant matrix times a vector, in as few operations as it can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from primlib.cl.codegen.printer import literal


def statements(matrix: np.ndarray, kind: str) -> Iterator[str]:
    """Statements for y[i] = sum over j of matrix[i, j] * x[j], on values of the C type `kind`.

    Neighbouring rows or columns that differ only in signs, as those of opposite points do, share their work.
    """
    matrix = matrix.copy()
    names = [f"x[{j}]" for j in range(matrix.shape[1])]
    # Two such columns become the factors of the sum and of the difference of their inputs.
    for j in _pairs(matrix.T):
        yield f"const {kind} sum{j} = x[{j}] + x[{j + 1}], difference{j} = x[{j}] - x[{j + 1}];"
        names[j : j + 2] = f"sum{j}", f"difference{j}"
        matrix[:, j], matrix[:, j + 1] = _even_and_odd(matrix[:, j], matrix[:, j + 1])
    # Two such rows are the sum and the difference of an even and an odd part.
    row_pairs = _pairs(matrix)
    for i, row in enumerate(matrix):
        if i in row_pairs:
            even, odd = _even_and_odd(row, matrix[i + 1])
            scale = odd[odd.nonzero()][-1]
            parts = [f"even{i}", f"odd{i}"]
            yield f"const {kind} even{i} = {_sum(even, names, kind)}, odd{i} = {_sum(odd / scale, names, kind)};"
            yield f"y[{i}] = {_sum([1, scale], parts, kind)};"
            yield f"y[{i + 1}] = {_sum([1, -scale], parts, kind)};"
        elif i - 1 not in row_pairs:
            yield f"y[{i}] = {_sum(row, names, kind)};"


def _pairs(rows: np.ndarray) -> list[int]:
    """The numbers of the rows that equal the next one, but for signs."""
    return [i for i in range(len(rows) - 1) if np.allclose(abs(rows[i]), abs(rows[i + 1]), rtol=1e-12, atol=0)]


def _even_and_odd(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The entries of `first` whose signs agree with `second`, and those whose signs do not."""
    agree = first * second > 0
    return np.where(agree, first, 0), np.where(agree, 0, first)


def _sum(factors: Sequence[float] | np.ndarray, names: Sequence[str], kind: str) -> str:
    """The C for a weighted sum. It starts from a factor of 1 if there is one, which saves a multiplication."""
    terms = [(factor, name) for factor, name in zip(factors, names) if factor]
    terms.sort(key=lambda term: term[0] != 1)
    factor, name = terms[0]
    text = name if factor == 1 else f"{literal(factor)} * {name}"
    for factor, name in terms[1:]:
        if factor == 1:
            text = f"{text} + {name}"
        elif factor == -1:
            text = f"{text} - {name}"
        else:
            text = f"fma(({kind})({literal(factor)}), {name}, {text})"
    return text
