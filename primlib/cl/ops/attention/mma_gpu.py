"""Attention on NVIDIA's tensor cores, with an online softmax (the FlashAttention algorithm).

A work-group holds a block of rows, which are queries, and passes blocks of keys and values by them:

    for each block of keys:
        scores = queries @ keys.T              on the matrix units
        raise each row's peak; weights = exp(scores - peak); shrink the earlier sums to the new peak
        sums += weights @ values               on the matrix units
    dst = sums / total of the weights

The scores never leave the registers, because the accumulators of the first product lie in a warp exactly as the second
product wants its A operand. split_keys.py says how rows are numbered, and when the keys are split.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.cores.gemm_gpu.tensor_core import FRAGMENT_ROWS, TensorCore
from primlib.cl.cores.gemm_gpu.tiles import WARP
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, var
from primlib.cl.ops.attention.head import Head
from primlib.cl.ops.attention.split_keys import EXACT_PIECES, KeySplit, RowsKernel
from primlib.cl.plan import Plan, Tensor
from primlib.expr import Expr, variable
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, require_types
from primlib.primitives.attention import Attention

CHUNK = 8  # elements in 16 bytes
PAIR = var("pair") * 2 + lanes(2)  # the two columns of dst that a work-item holds of one accumulator's row
MAX_REGISTERS = 184  # for a work-item's sums, scores and held queries; the rest of its 255 hold addresses and fragments


@dataclass(frozen=True)
class AttentionTile:
    """A work-group has `warps` warps of `warp_rows` rows each, and takes `keys` keys at a step."""

    warps: int
    warp_rows: int
    keys: int

    @property
    def rows(self) -> int:
        return self.warps * self.warp_rows

    @property
    def threads(self) -> int:
        return self.warps * WARP

    def __str__(self) -> str:
        return f"{self.rows}x{self.keys}/{self.warp_rows}"


TILES = (  # the fastest first, where there are enough rows
    AttentionTile(4, 32, 64),
    AttentionTile(4, 32, 32),
    AttentionTile(8, 16, 64),
    AttentionTile(8, 16, 128),
    AttentionTile(4, 16, 64),
    AttentionTile(4, 16, 32),
    AttentionTile(2, 16, 32),
    AttentionTile(1, 16, 32),
    AttentionTile(1, 16, 16),
)


@dataclass(frozen=True)
class RowCopy:
    """One vector that each work-item copies to local memory."""

    place: Index  # in the local array
    offset: Index  # in the tensor
    bounds: tuple[Bound, ...]


@dataclass(frozen=True)
class MmaAttention(RowsKernel):
    """What mma_gpu.cl.mako needs. Each work-item works on rows `member / 4` and `member / 4 + 8` of each fragment."""

    unit: TensorCore
    tile: AttentionTile
    pieces: int  # how many 16-bit numbers stand for one weight
    is_split: bool = False  # whether the results go to scratch, for the merging kernel
    template = "ops/attention/mma_gpu.cl.mako"

    @property
    def tile_rows(self) -> int:
        return self.tile.rows

    @property
    def tile_keys(self) -> int:
        return self.tile.keys

    @property
    def threads(self) -> int:
        return self.tile.threads

    @property
    def row_fragments(self) -> int:
        return self.tile.warp_rows // FRAGMENT_ROWS

    @property
    def key_fragments(self) -> int:
        return self.tile.keys // FRAGMENT_ROWS

    @property
    def depth_fragments(self) -> int:
        """How many instructions it takes to cover the elements of one key."""
        return ceil_div(self.op.key.dims[-1], FRAGMENT_ROWS)

    @property
    def column_fragments(self) -> int:
        """How many fragments it takes to cover the elements of one value."""
        return ceil_div(self.op.value.dims[-1], FRAGMENT_ROWS)

    @property
    def widest_product(self) -> int:
        """The most columns of accumulators that one call of `multiply` has."""
        return 2 * max(self.key_fragments, self.column_fragments)

    def pitch(self, name: str) -> int:
        """The distance between rows in local memory. An odd number of chunks spreads the rows over the banks."""
        return self._padded_length(name) + CHUNK

    @property
    def local_bytes(self) -> int:
        """The queries, and two buffers each of keys and of values."""
        passing = 2 * self.tile.keys * (self.pitch("key") + self.pitch("value"))
        return 2 * (self.tile.rows * self.pitch("query") + passing)

    @property
    def accumulators(self) -> int:
        """How many registers a work-item's scores and sums take."""
        return 8 * self.row_fragments * (self.key_fragments + self.column_fragments)

    @property
    def holds_queries(self) -> bool:
        """Whether the queries' fragments stay in registers, or are read from local memory at every step."""
        return self.accumulators + 4 * self.row_fragments * self.depth_fragments <= MAX_REGISTERS - 8

    @property
    def scales_late(self) -> bool:
        """Without a mask, a positive scale does not move a row's peak, and joins the exponent's factor."""
        return "mask" not in self.op.descs and self.op.scale is not None and 2.0**-64 < self.op.scale < 2.0**64

    @property
    def score(self) -> Expr:
        return variable("product") if self.scales_late else self.op.score

    @property
    def exponent_factor(self) -> float:
        """What a difference of scores is multiplied by, for a power of 2 to give its weight."""
        assert self.op.scale is not None
        return math.log2(math.e) * (self.op.scale if self.scales_late else 1)

    @property
    def pair_bounds(self) -> list[Bound]:
        """The test that `PAIR` lies inside dst. It is one test for both columns unless the edge can part them."""
        length = self.op.value.dims[-1]
        return [Bound(PAIR if length % 2 else PAIR.at(0), length)]

    def copies(self, tensor: Tensor) -> list[RowCopy]:
        """The copies that bring the rows from `first_row`, or the keys or values from `next`, to local memory."""
        is_query = tensor.name == "query"
        height = self.tile.rows if is_query else self.tile.keys
        chunks = self._padded_length(tensor.name) // CHUNK
        across = math.gcd(chunks, 8)  # work-items side by side in a row
        thread = var("thread", self.tile.threads)
        copies = []
        for first in range(0, height, self.tile.threads // across):
            for chunk in range(0, chunks, across):
                line = thread // across + first
                column = (thread % across + chunk) * CHUNK
                place = line * self.pitch(tensor.name) + column
                copies.append(self._copy(tensor, place, line, column))
        return copies

    def fills_whole_rounds(self) -> bool:
        """Whether the work-items divide the chunks of a block of keys, and of values, evenly among them."""
        across = (math.gcd(self._padded_length(name) // CHUNK, 8) for name in ("key", "value"))
        return all(self.tile.keys * count % self.tile.threads == 0 for count in across)

    def line(self, name: str, row_fragment: int, column_fragment: int) -> Index:
        """Where `member` points `ldmatrix` in the local copy of query, key or value."""
        if name == "value":  # the B operand of the second product, which sums over the keys
            column, row = self.unit.line_origin("b", along_k=False)
        else:
            row, column = self.unit.line_origin("a" if name == "query" else "b", along_k=True)
        if name == "query":
            row += var("warp", self.tile.warps) * self.tile.warp_rows
        return (row + row_fragment * FRAGMENT_ROWS) * self.pitch(name) + column + column_fragment * FRAGMENT_ROWS

    def _copy(self, tensor: Tensor, place: Index, line: Index, column: Index) -> RowCopy:
        length = tensor.desc.dims[-1]
        columns = column + lanes(CHUNK)
        in_row = Bound(columns if length % CHUNK else column, length)
        if tensor.name == "query":
            row = var("first_row") + line
            return RowCopy(place, tensor.at(self.rows.of_query(row, columns)), (Bound(row, "rows"), in_row))
        key = var("next") + line
        return RowCopy(place, tensor.at(self.rows.of_key(key, columns)), (Bound(key, "end"), in_row))

    def _padded_length(self, name: str) -> int:
        return FRAGMENT_ROWS * (self.column_fragments if name == "value" else self.depth_fragments)


@implementation("cl:attention:mma_gpu")
def attention_mma(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require(not op.dropout, f"dropout is {op.dropout:g}; needs none")
    require_types(op, EXACT_PIECES, "query")
    dtype = op.query.dtype
    require_types(op, [dtype], "key", "value")
    require_elements(op)
    unit = TensorCore.of(device, dtype, dtype)
    problem = Head.of(op, attr)
    pieces = 1 if op.may_round_weights(attr.fpmath) else EXACT_PIECES[dtype]
    kernels = [MmaAttention(problem, unit, tile, pieces) for tile in TILES]
    kernels.sort(key=lambda kernel: _is_too_tall(kernel, device))
    found = False
    for kernel in kernels:
        if _fits(kernel, device):
            found = True
            split = KeySplit.of(kernel, device)
            launches = split.launches(replace(kernel, is_split=split.count > 1), device)
            yield Plan(problem.descs, launches, split.label(kernel.tile))
    require(found, f"keys have {op.key.dims[-1]} elements and values {op.value.dims[-1]}; no tile of them fits")


def _fits(kernel: MmaAttention, device: Device) -> bool:
    if kernel.accumulators > MAX_REGISTERS or kernel.tile.threads > device.max_group:
        return False
    return kernel.fills_whole_rounds() and device.has_local_memory(kernel.local_bytes)


def _is_too_tall(kernel: MmaAttention, device: Device) -> bool:
    """Whether half of the tile's rows would be empty, or a shorter tile is needed to give every compute unit work."""
    rows, tile = kernel.rows, kernel.tile
    if tile.rows == FRAGMENT_ROWS:
        return False
    leaves_units_idle = tile.rows > 64 and rows.heads * ceil_div(rows.count, tile.rows) < device.compute_units
    return 2 * rows.count <= tile.rows or leaves_units_idle
