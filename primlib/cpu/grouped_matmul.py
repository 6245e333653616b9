"""Grouped matrix multiplication."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.grouped_matmul import GroupedMatmul


def forward(op: GroupedMatmul, arrays: Arrays) -> Arrays:
    src, weights = arrays["src"], arrays["weights"]
    starts = _starts(arrays["sizes"])
    if not op.divides_rows:
        factors = zip(np.split(src, starts, axis=1), np.split(weights, starts))
        return {"dst": np.stack([a @ b for a, b in factors])}
    biases = np.broadcast_to(arrays.get("bias", 0), (op.groups, op.dst.dims[1]))
    products = [a @ b + bias for a, b, bias in zip(np.split(src, starts), weights, biases)]
    return {"dst": np.concatenate(products)}


def by_row(operand: np.ndarray, sizes: np.ndarray, rows: int) -> np.ndarray:
    """Return an operand that has a row for each group, or one for all, with a row for each row of dst."""
    groups = np.searchsorted(_starts(sizes), np.arange(rows), side="right")
    return operand.take(groups, axis=0, mode="clip")


def _starts(sizes: np.ndarray) -> np.ndarray:
    """Return where each group but the first starts."""
    return sizes[:-1].astype(np.int64).clip(0).cumsum()


REFERENCES = {GroupedMatmul: forward}
