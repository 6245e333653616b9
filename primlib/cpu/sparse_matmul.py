"""The product of a sparse matrix and a dense one."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.sparse_matmul import SparseMatmul

PRODUCTS_AT_ONCE = 2**20


def forward(op: SparseMatmul, arrays: Arrays) -> Arrays:
    rows, columns, values = _entries(op, arrays)
    dst = np.zeros(op.dst.dims)
    if op.sparse == "src":
        _add_products(dst, rows, values, arrays["weights"], columns)
    else:
        _add_products(dst.T, columns, values, arrays["src"].T, rows)
    return {"dst": dst}


def _entries(op: SparseMatmul, arrays: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row, the column and the value of each entry that lies inside the matrix."""
    rows = arrays["rows"].astype(np.int64)
    columns = arrays["columns"].astype(np.int64)
    values = arrays[op.sparse]
    if op.encoding == "csr":
        pointers = rows.clip(0, op.entries)
        lengths = np.diff(pointers).clip(0)
        rows = np.repeat(np.arange(len(lengths)), lengths)
        within_row = np.arange(len(rows)) - (lengths.cumsum() - lengths)[rows]
        entries = pointers[rows] + within_row
        columns, values = columns[entries], values[entries]
    height, width = op.shape
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return rows[is_inside], columns[is_inside], values[is_inside]


def _add_products(dst: np.ndarray, to: np.ndarray, values: np.ndarray, dense: np.ndarray, of: np.ndarray) -> None:
    """Add values[i] * dense[of[i]] to dst[to[i]], for each i."""
    step = max(1, PRODUCTS_AT_ONCE // dst.shape[1])
    for first in range(0, len(values), step):
        part = slice(first, first + step)
        np.add.at(dst, to[part], values[part, None] * dense[of[part]])


REFERENCES = {SparseMatmul: forward}
