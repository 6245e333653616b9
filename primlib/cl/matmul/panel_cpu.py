"""Matmul on the register tile. Weights of layout "any" are stored as the panels that the tile reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.backend import implementation
from primlib.cl.contraction.problem import BATCH, Contraction, K, M, N, Operand
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import unravel
from primlib.cl.plan import Plan
from primlib.cl.quantized import Dequantization
from primlib.cl.register_tile.axes import stride_of
from primlib.cl.register_tile.blocking import FEW_ROWS, Tile
from primlib.cl.register_tile.factors import arithmetic_of
from primlib.cl.register_tile.problem import Problem, dequantized
from primlib.cl.register_tile.product import Product, Tactic, require_vectors, tactics
from primlib.cl.register_tile.thin import Thin
from primlib.op import Descs
from primlib.planning import require_elements, resolve_layouts
from primlib.primitives.matmul import Matmul
from primlib.tags import format_tag

DOT_ROWS = 12  # up to here, dot products beat transposing the weights
STREAM_ROWS = 16  # up to here, a copy of the weights is not used often enough to pay


@implementation("cl:matmul:panel_cpu", takes=("semiring", "int4"))
def panel_cpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_elements(op)
    arithmetic, last, columns = arithmetic_of(op, attr, device, "src", "weights"), op.dst.ndim - 1, op.dst.dims[-1]
    panels = format_tag((*range(last - 1), last, last - 1), ((last, Tile.of(device, 1, columns).width),))
    descs = resolve_layouts(op, attr, weights=panels)
    sums = _contraction(op, descs, attr)
    # Row counts that keep changing share three tiles, and nothing else in the source depends on them.
    rows = next((rows for rows in (1, 4) if sums.m <= rows), FEW_ROWS) if op.runtime else sums.m
    problem = Problem(sums, arithmetic, scratch=None if op.runtime else 0)
    are_rows = stride_of(sums.a.offset, "k") == stride_of(sums.b.offset, "k") == 1 and sums.k >= 4 * device.lanes
    if not arithmetic.dot and (rows == 1 or not op.runtime) and are_rows and min(rows, 3 * columns) <= DOT_ROWS:
        yield Plan(descs, tuple(Thin(problem, device.lanes).launches(device)), "dots")
    product = Product(problem, Tile.of(device, rows, columns, arithmetic.spare))
    for tactic in tactics([product], first=[Tactic("-streamed", streams=True)] * (rows <= STREAM_ROWS)):
        product = replace(product, tactic=tactic)
        yield Plan(descs, tuple(product.launches(device)), product.label)


def _contraction(op: Matmul, descs: Descs, attr: Attr) -> Contraction:
    """The innermost batch dims over which the weights broadcast are more rows of one product."""
    *outer, columns = op.dst.dims
    split = max((dim + 1 for dim, size in enumerate(op.weights.dims[:-2]) if size > 1), default=0)
    *batch, row = *unravel(BATCH, outer[:split]), *unravel(M, outer[split:])
    a, b = (
        dequantized(Operand.of(name, descs[name], at), Dequantization.of(op, descs, attr, name), at)
        for name, at in (("src", [*batch, row, K]), ("weights", [*batch, K, N]))
    )
    sizes = math.prod(outer[:split]), math.prod(outer[split:]), columns, op.src.dims[-1]
    return Contraction(*sizes, a, b, Epilogue.of(descs, attr, op=op, dequantizes=True), (*batch, row, N))
