"""Matmul as a contraction, for any layouts, and with run-time dims kept out of its addresses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from primlib.attr import Attr
from primlib.cl.codegen.runtime_dims import LONG, known_factor, sizes
from primlib.cl.cores.contraction import BATCH, Contraction, K, M, N, Operand, Sizes
from primlib.cl.index import unravel
from primlib.op import Descs
from primlib.primitives.matmul import Matmul


def contraction(op: Matmul, descs: Descs, attr: Attr) -> Contraction:
    """Batch dims that share one weights matrix join the rows, which makes fewer and fuller tiles."""
    src, dims = descs["src"], descs["dst"].dims
    runtime, weights_runtime = (op.runtime.get(name, ()) for name in ("dst", "weights"))
    last = len(dims) - 1
    # Otherwise joining would break up src's vectors.
    is_row_major = src._order[-1] == last if "src" in op.runtime else src.offset([0] * last + [1]) <= 1
    shared = [dim for dim in range(last - 1) if op.weights.dims[dim] == 1 and dim not in weights_runtime]
    joined = [*(shared if is_row_major else ()), last - 1]

    def split(values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """Into the batch and the rows."""
        batch, rows = ([values[dim] if (dim in joined) == side else 1 for dim in range(last)] for side in (False, True))
        return batch, rows

    def totals(values: Sequence[int], depth: int) -> Sizes:
        batch, rows = split(values)
        return Sizes(math.prod(batch), math.prod(rows), values[-1], depth)

    *batch, row = (a + b for a, b in zip(*map(unravel, (BATCH, M), split(sizes("dst", dims, runtime)))))
    broadcast = [dim for dim in range(last - 1) if dims[dim] > 1]
    a = Operand.factor(op, descs, attr, "src", [*batch, row, K], broadcast=broadcast)
    b = Operand.factor(op, descs, attr, "weights", [*batch, K, N], broadcast=broadcast)
    depth, typical = src.dims[-1], None
    if op.runtime:
        is_open = last in op.runtime.get("src", ()) or last - 1 in weights_runtime
        model = [
            (_typical(size) if dim >= last - 1 else 9) if dim in runtime else size for dim, size in enumerate(dims)
        ]
        typical = totals(model, _typical(depth) if is_open else depth)
    may_split = not weights_runtime and math.prod(dims[:-1]) <= LONG
    return Contraction.of(op, descs, attr, totals(dims, depth), a, b, (*batch, row, N), typical, may_split)


def _typical(size: int) -> int:
    """One of three sizes that stand for all. It is a multiple of no more than `size` is known to be."""
    return 65 if size <= LONG else 1024 + known_factor(size)
