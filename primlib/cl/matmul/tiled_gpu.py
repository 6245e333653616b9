"""Matmul on the GPU family's contraction core."""

from __future__ import annotations

import math
from collections.abc import Iterator

from primlib.attr import Attr
from primlib.backend import implementation
from primlib.cl.contraction.planner import fma_core, mma_core, plans
from primlib.cl.contraction.problem import BATCH, Contraction, K, M, N, Operand
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Index, unravel
from primlib.cl.plan import Plan
from primlib.dtypes import FLOATS
from primlib.op import Descs
from primlib.planning import require_elements, require_types, resolve_layouts
from primlib.primitives.matmul import Matmul


@implementation("cl:matmul:mma_gpu")
def matmul_mma(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _resolve(op, attr, device)
    return plans(descs, [(mma_core(device, attr, src=op.src, weights=op.weights), _contraction(descs, attr))])


@implementation("cl:matmul:tiled_gpu")
def matmul_tiled(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _resolve(op, attr, device)
    return plans(descs, [(fma_core(device), _contraction(descs, attr))])


def _resolve(op: Matmul, attr: Attr, device: Device) -> Descs:
    device.require_family("gpu")
    require_types(op, FLOATS, "src", "weights")
    require_elements(op)
    return resolve_layouts(op, attr)


def _contraction(descs: Descs, attr: Attr) -> Contraction:
    """Batch dims that share one weights matrix join the rows, which makes fewer and fuller tiles."""
    src, weights = descs["src"], descs["weights"]
    *batch_dims, rows, columns = descs["dst"].dims
    is_row_major = src.offset([0] * (src.ndim - 1) + [1]) <= 1  # otherwise joining would break up src's vectors
    joins = [is_row_major and size == 1 for size in weights.dims[:-2]]
    row_sizes = [size if joined else 1 for size, joined in zip(batch_dims, joins)] + [rows]
    batch_sizes = [1 if joined else size for size, joined in zip(batch_dims, joins)]
    *joined_batch, row = unravel(M, row_sizes)
    batch: list[Index] = [own + joined for own, joined in zip(unravel(BATCH, batch_sizes), joined_batch)]
    a, b = Operand.of("src", src, [*batch, row, K]), Operand.of("weights", weights, [*batch, K, N])
    sizes = math.prod(batch_sizes), math.prod(row_sizes), columns, src.dims[-1]
    return Contraction(*sizes, a, b, Epilogue.of(descs, attr), (*batch, row, N))
