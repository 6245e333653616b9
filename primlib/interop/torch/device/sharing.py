"""Which sizes a kernel takes as arguments. An eager model meets many shapes, and each source costs a compile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable

from primlib.attr import Attr
from primlib.errors import Error
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.dispatch import PrimitiveDesc

# These families lose little speed when all their sizes are arguments.
ANY_SIZE = ("map", "integer_map", "eltwise", "reorder", "concat", "pad", "gather", "random", "scan", "top_k")
# These do so only on small tensors. On large ones the last dim, which is a model's width, stays in the source.
ROWS = ("reduction", "softmax", "norm", "matmul", "attention")
LARGE = 2**16  # elements
MANY_ROWS = 128  # of a large product, from which all its sizes are in the source


def with_shared_kernels(pd: PrimitiveDesc, op: Op, attr: Attr) -> PrimitiveDesc:
    """The problem, planned so that other sizes have the same source. `pd` is its exact plan, and stays if it must."""
    varying = {name: _varying_dims(op, name, desc) for name, desc in op.descs.items()}
    if not any(varying.values()):
        return pd
    along_dst = varying[op.outputs[0].name]
    operands = {name: desc.with_varying(_long(desc, along_dst)) for name, desc in attr.operands.items()}
    with contextlib.suppress(Error):
        shared_attr = attr.with_operands(operands) if operands else attr
        shared = PrimitiveDesc(pd.engine, op.with_varying(varying), shared_attr)
        if pd.is_generic or not shared.is_generic:
            return shared
    return pd


def _varying_dims(op: Op, name: str, desc: MemoryDesc) -> list[int]:
    if op.family not in ANY_SIZE + ROWS or desc.is_blocked:
        return []
    if op.family == "attention":
        return _long(desc, range(desc.ndim) if name == "mask" else (0, desc.ndim - 2))
    if op.family in ANY_SIZE or max(other.size for other in op.descs.values()) < LARGE:
        return _long(desc, range(desc.ndim))
    if op.family == "matmul":
        is_long = op.descs["dst"].dims[-2] >= MANY_ROWS
        return [] if is_long else _long(desc, range(desc.ndim - (2 if name == "weights" else 1)))
    return _long(desc, [0] if desc.ndim > 1 else [])


def _long(desc: MemoryDesc, dims: Iterable[int]) -> list[int]:
    """Those of `dims` that have over one element. The others broadcast, which a kernel must know."""
    return [dim for dim in dims if dim < desc.ndim and desc.dims[dim] > 1]
