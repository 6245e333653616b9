"""Gather, its gradient, and scatter. Each adds one slice at the end of the axis, for the indices out of range."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.axis import with_size
from primlib.primitives.gather import Gather, GatherBackward, Scatter

_MERGES = {"sum": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def forward(op: Gather, arrays: Arrays) -> Arrays:
    with_zeros = np.insert(arrays["src"], op.src.dims[op.axis], 0, op.axis)
    return {"dst": with_zeros[_coordinates(arrays["indices"], op.src.dims, op.axis)]}


def backward(op: GatherBackward, arrays: Arrays) -> Arrays:
    dims = op.diff_src.dims
    sums = np.zeros(with_size(dims, op.axis, dims[op.axis] + 1))
    np.add.at(sums, _coordinates(arrays["indices"], dims, op.axis), arrays["diff_dst"])
    return {"diff_src": np.delete(sums, -1, op.axis)}


def scatter(op: Scatter, arrays: Arrays) -> Arrays:
    dst = np.insert(arrays["src"], op.src.dims[op.axis], 0, op.axis)
    coordinates = _coordinates(arrays["indices"], op.src.dims, op.axis)
    if op.algorithm == "replace":
        dst[coordinates] = arrays["updates"]  # the last of equal indices wins
    else:
        _MERGES[op.algorithm].at(dst, coordinates, arrays["updates"])
    return {"dst": np.delete(dst, -1, op.axis)}


def _coordinates(indices: np.ndarray, dims: tuple[int, ...], axis: int) -> tuple[np.ndarray, ...]:
    """Return the coordinates in src of each element of dst."""
    is_valid = (indices >= 0) & (indices < dims[axis])
    along_axis = np.where(is_valid, indices, dims[axis]).astype(np.intp)
    return with_size(np.indices(dims, sparse=True), axis, along_axis)


REFERENCES = {Gather: forward, GatherBackward: backward, Scatter: scatter}
