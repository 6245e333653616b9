"""The primitives that only move elements, and the gradient of a gather."""

from __future__ import annotations

import numpy as np

from primlib.cpu.elementwise import Arrays
from primlib.primitives.axis import with_size
from primlib.primitives.concat import Concat
from primlib.primitives.gather import Gather, GatherBackward
from primlib.primitives.pad import Pad
from primlib.primitives.shuffle import Shuffle


def concat(op: Concat, arrays: Arrays) -> Arrays:
    return {"dst": np.concatenate([arrays[name] for name in op.sources], op.axis)}


def shuffle(op: Shuffle, arrays: Arrays) -> Arrays:
    source, target = op.descs
    order = np.arange(arrays[source].shape[op.axis]).reshape(op.matrix).T.ravel()
    return {target: arrays[source].take(order, op.axis)}


def pad(op: Pad, arrays: Arrays) -> Arrays:
    src, dst = np.flip(arrays["src"], tuple(op.flip)), np.full(op.dst.dims, op.value)
    places = [np.arange(n) * (gap + 1) + before for n, gap, (before, _) in zip(src.shape, op.interior, op.padding)]
    kept = [(place >= 0) & (place < size) for place, size in zip(places, dst.shape)]
    dst[np.ix_(*(place[keep] for place, keep in zip(places, kept)))] = src[np.ix_(*kept)]
    return {"dst": dst}


def gather(op: Gather, arrays: Arrays) -> Arrays:
    src = np.insert(arrays["src"], op.src.dims[op.axis], 0, op.axis)
    return {"dst": src[_places(arrays["indices"], op.src.dims, op.axis)]}


def gather_backward(op: GatherBackward, arrays: Arrays) -> Arrays:
    dims = op.diff_src.dims
    sums = np.zeros(with_size(dims, op.axis, dims[op.axis] + 1))
    np.add.at(sums, _places(arrays["indices"], dims, op.axis), arrays["diff_dst"])
    return {"diff_src": np.delete(sums, -1, op.axis)}


def _places(indices: np.ndarray, dims: tuple[int, ...], axis: int) -> tuple[np.ndarray, ...]:
    """Indices out of range point to one more slice, after the last."""
    rows = np.where((indices >= 0) & (indices < dims[axis]), indices, dims[axis]).astype(np.intp)
    return with_size(np.indices(dims, sparse=True), axis, rows)
