"""Noticing the dims that keep changing from call to call, so that their sizes stay out of the kernels.

Calls of one op class with the same parameters, types and ranks are of one *kind*. A call's *shape* is the size of every
dim of every argument. Once a shape differs from several earlier ones of its kind in the same dims, those dims vary.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from typing import Any

from primlib.dims import Dim
from primlib.op import Op

KINDS = 256  # of calls, that have a history
REMEMBERED = 64  # shapes in each history
MAX_SPECIALISATIONS = 2  # sizes of a dim that get a kernel of their own

Shape = tuple[int, ...]  # the dims of all the arguments, one after another


def varying_dims(op: Op) -> dict[str, dict[int, Dim]]:
    """Return the dims of each argument that keep changing, for `Op.with_varying`, and remember the op's shape.

    Dims that have had equal sizes throughout, such as the rows of a matmul's src and dst, get the same `Dim`.
    """
    places = [(name, dim) for name, desc in op.descs.items() for dim in range(desc.ndim)]
    shape = tuple(size for desc in op.descs.values() for size in desc.dims)
    history = _history(_kind_of(op))
    positions, similar_shapes = _smallest_repeated_difference(shape, set(history))
    if shape not in history:
        history.append(shape)
    changing: dict[str, dict[int, Dim]] = {name: {} for name in op.descs}
    dims_by_sizes: dict[tuple[int, ...], Dim] = {}
    for position in positions:
        sizes = tuple(each[position] for each in (shape, *similar_shapes))
        name, dim = places[position]
        changing[name][dim] = dims_by_sizes.setdefault(sizes, Dim(f"size{len(dims_by_sizes)}"))
    return changing


def varying_in_layer(op: Op) -> dict[str, dict[int, Dim | None]]:
    """Return the varying dims of an op with weights: the batch, and the image if it changes while the weights do not.

    The batch varies without a name. That tells a planner that the weights arrive with each call.
    """
    changing = varying_dims(op)
    varying: dict[str, dict[int, Dim | None]] = {"src": {0: None}, "dst": {0: None}}
    if not changing["weights"]:
        for name, dims in varying.items():
            dims.update({dim: symbol for dim, symbol in changing[name].items() if dim >= 2})
    return varying


def _smallest_repeated_difference(shape: Shape, earlier_shapes: set[Shape]) -> tuple[tuple[int, ...], list[Shape]]:
    """Return the fewest positions in which `shape` differs from enough earlier shapes, and those shapes."""
    by_difference = defaultdict(list)
    for earlier in earlier_shapes - {shape}:
        positions = tuple(position for position, size in enumerate(shape) if size != earlier[position])
        by_difference[positions].append(earlier)
    repeated = [positions for positions, shapes in by_difference.items() if len(shapes) >= MAX_SPECIALISATIONS]
    fewest = min(repeated, key=lambda positions: (len(positions), positions), default=())
    return fewest, by_difference[fewest]


def _kind_of(op: Op) -> tuple[Any, ...]:
    tensors = [(name, desc.dtype, desc.ndim) for name, desc in op.descs.items()]
    return type(op), *op.parameters.values(), *tensors


@functools.lru_cache(KINDS)
def _history(kind: tuple[Any, ...]) -> deque[Shape]:
    return deque(maxlen=REMEMBERED)
