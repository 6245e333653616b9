"""Matmul on the register tile. Weights of layout "any" are stored as the panels that the tile reads."""

from __future__ import annotations

import math
from collections.abc import Iterator

from primlib.attr import Attr
from primlib.backend import implementation
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import unravel
from primlib.cl.plan import Plan, Tensor
from primlib.cl.register_tile.blocking import Tile
from primlib.cl.register_tile.product import BATCH, COLUMN, ROW, TERM, Factor, Product, require_vectors
from primlib.dtypes import FLOATS
from primlib.planning import require_elements, require_types, resolve_layouts
from primlib.primitives.matmul import Matmul
from primlib.tags import format_tag


@implementation("cl:matmul:panel_cpu")
def panel_cpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require_types(op, FLOATS, "src", "weights")
    require_elements(op)
    *outer, columns = op.dst.dims
    last = op.dst.ndim - 1
    # The innermost batch dims over which the weights broadcast are more rows of one product.
    split = max((dim + 1 for dim, size in enumerate(op.weights.dims[:-2]) if size > 1), default=0)
    batches, rows = math.prod(outer[:split]), math.prod(outer[split:])
    *batch, row = *unravel(BATCH, outer[:split]), *unravel(ROW, outer[split:])
    tile = Tile.of(device, rows, columns)
    descs = resolve_layouts(op, attr, weights=format_tag((*range(last - 1), last, last - 1), ((last, tile.width),)))
    src, weights = Tensor("src", descs["src"]), Tensor("weights", descs["weights"])
    product = Product(
        batches,
        rows,
        columns,
        segments=1,
        terms=op.src.dims[-1],
        left=Factor(src, src.at([*batch, row, TERM])),
        right=Factor(weights, weights.at([*batch, TERM, COLUMN])),
        coordinates=(*batch, row, COLUMN),
        epilogue=Epilogue.of(descs, attr),
        tile=tile,
    )
    yield Plan(descs, (product.launch(device),), product.label)
