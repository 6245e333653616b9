"""A small constant matrix times a vector, as few lines of C."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from primlib.cl.codegen.printer import literal


def statements(matrix: np.ndarray, kind: str) -> Iterator[str]:
    """y[i] = sum over j of matrix[i, j] * x[j], on values of the C type `kind`.

    Neighbouring rows or columns that differ only in signs, as those of opposite points do, share their work.
    """
    matrix, names = matrix.copy(), [f"x[{j}]" for j in range(matrix.shape[1])]
    for j in _pairs(matrix.T):
        yield f"const {kind} sum{j} = x[{j}] + x[{j + 1}], difference{j} = x[{j}] - x[{j + 1}];"
        names[j : j + 2] = f"sum{j}", f"difference{j}"
        matrix[:, j], matrix[:, j + 1] = _even_and_odd(matrix[:, j], matrix[:, j + 1])
    pairs = _pairs(matrix)
    for i, row in enumerate(matrix):
        if i in pairs:
            even, odd = _even_and_odd(row, matrix[i + 1])
            scale = odd[odd.nonzero()][-1]
            yield f"const {kind} even{i} = {_sum(even, names, kind)}, odd{i} = {_sum(odd / scale, names, kind)};"
            for output, sign in ((i, 1), (i + 1, -1)):
                yield f"y[{output}] = {_sum([1, sign * scale], [f'even{i}', f'odd{i}'], kind)};"
        elif i - 1 not in pairs:
            yield f"y[{i}] = {_sum(row, names, kind)};"


def _pairs(rows: np.ndarray) -> list[int]:
    """Each row that the next one equals, but for signs."""
    return [i for i in range(len(rows) - 1) if np.allclose(abs(rows[i]), abs(rows[i + 1]), 1e-12, 0)]


def _even_and_odd(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    agree = first * second > 0
    return first * agree, first * ~agree


def _sum(factors: Sequence[float] | np.ndarray, names: Sequence[str], kind: str) -> str:
    """It starts from a factor of 1 if there is one, which saves a multiplication."""
    (factor, text), *rest = sorted((term for term in zip(factors, names) if term[0]), key=lambda term: term[0] != 1)
    text = text if factor == 1 else f"{literal(factor)} * {text}"
    for factor, name in rest:
        sign = "+" if factor > 0 else "-"
        text = f"{text} {sign} {name}" if abs(factor) == 1 else f"fma(({kind})({literal(factor)}), {name}, {text})"
    return text
