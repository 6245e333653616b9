"""Attention on any vendor's `MatrixUnit`, with the staging of the GPU's GEMM. head.py explains the online softmax.

A work-group holds a block of rows in local memory, and passes blocks of keys and values by them. Each vendor spreads
a product's sums over a warp in its own way, so the scores go through local memory between the two products:

    for each block of keys:
        scores = queries @ keys.T          on the unit, and then to local memory
        weights = exp(scores - peak)       by a team of work-items for each row, and back to local memory
        sums = sums * shrink + weights @ values          on the unit

split_keys.py says how rows are numbered. Without a matrix unit for the types, multiply-adds take its place.
That pays only if the keys are split, which tiled_gpu.py cannot do.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.attr import Attr
from primlib.cl.cores.contraction import K, M, N, Operand
from primlib.cl.cores.gemm_gpu.local_tile import LocalTile
from primlib.cl.cores.gemm_gpu.matrix_unit import MatrixUnit, matrix_unit, multiply_add_unit
from primlib.cl.cores.gemm_gpu.staging import StagedOperand, plan_staging
from primlib.cl.device import Device
from primlib.cl.index import Index, power_of_two_from, var
from primlib.cl.ops.attention.head import Head
from primlib.cl.ops.attention.split_keys import EXACT_PIECES, KeySplit, RowsKernel
from primlib.cl.plan import Plan, Tensor
from primlib.layout import MemoryDesc
from primlib.planning.implementation import implementation
from primlib.planning.require import Declined, require, require_elements, require_types
from primlib.primitives.attention import Attention

TILES = ((64, 64), (64, 32), (32, 32), (16, 32), (16, 16))  # rows and keys, the fastest first
MAX_THREADS = 256
MAX_SUMS = 64  # registers for a work-item's sums
MIN_LENGTH = 32  # a key or a value is padded to this length, or to a larger power of 2
ANY_COUNT = 1023  # stands for the number of rows or keys, so that the source serves all: no tile divides it
SCORE_SKEW = 4  # floats after each row of scores


@dataclass(frozen=True)
class StagedAttention(RowsKernel):
    """What staged_gpu.cl.mako needs. The warps form a grid, which shares out the scores and the sums alike."""

    unit: MatrixUnit
    tile_rows: int
    tile_keys: int
    pieces: int  # how many numbers of the unit's type stand for one weight
    is_split: bool = False  # whether the results go to scratch, for the merging kernel
    template = "ops/attention/staged_gpu.cl.mako"
    exponent_factor = math.log2(math.e)  # what a difference of scores is multiplied by, for a power of 2 to weigh it

    @property
    def depth(self) -> int:
        """The padded length of a key."""
        return _padded(self.op.key.dims[-1])

    @property
    def columns(self) -> int:
        """The padded length of a value."""
        return _padded(self.op.value.dims[-1])

    @property
    def warps_down(self) -> int:
        return min(MAX_THREADS // self.unit.members, self.tile_rows // self.unit.m)

    @property
    def warps_across(self) -> int:
        blocks = min(self.tile_keys, self.columns) // self.unit.n
        return min(MAX_THREADS // self.unit.members // self.warps_down, blocks)

    @property
    def warps(self) -> int:
        return self.warps_down * self.warps_across

    @property
    def threads(self) -> int:
        return self.warps * self.unit.members

    @property
    def team(self) -> int:
        """How many work-items weigh one row of scores."""
        return self.threads // self.tile_rows

    @cached_property
    def queries(self) -> StagedOperand:
        source = self._source("query", self.rows.of_query(M, K))
        size, tile = (ANY_COUNT, self.op.query.dims[-1]), (self.tile_rows, self.depth)
        way = plan_staging(self.unit, source, "m", size, tile, self.threads)
        warp_rows = self.tile_rows // self.warps_down
        first_row = var("warp", self.warps) // self.warps_across * warp_rows
        return StagedOperand("q", "a", source, *way, warp_rows // self.unit.m, first_row)

    @cached_property
    def keys(self) -> StagedOperand:
        source = self._source("key", self.rows.of_key(N, K))
        return self._right_operand("k", source, (ANY_COUNT, self.op.key.dims[-1]), (self.tile_keys, self.depth))

    @cached_property
    def values(self) -> StagedOperand:
        """The second product sums over the keys, so the rows of this operand are the columns of the values."""
        source = self._source("value", self.rows.of_key(K, N))
        return self._right_operand("v", source, (self.op.value.dims[-1], ANY_COUNT), (self.columns, self.tile_keys))

    def _source(self, name: str, coordinates: list[Index]) -> Operand:
        return Operand.of(name, self.problem.descs[name], coordinates)

    def _right_operand(self, name: str, source: Operand, size: tuple[int, int], tile: tuple[int, int]) -> StagedOperand:
        way = plan_staging(self.unit, source, "n", size, tile, self.threads)
        warp_rows = tile[0] // self.warps_across
        first_row = var("warp", self.warps) % self.warps_across * warp_rows
        return StagedOperand(name, "b", source, *way, warp_rows // self.unit.n, first_row)

    @property
    def weights(self) -> LocalTile:
        """The tile of one piece of the weights."""
        return LocalTile(self.unit, self.tile_rows, self.tile_keys, along_k=True)

    @property
    def weights_tensor(self) -> Tensor:
        """A tensor in the unit's type, which is what `io` needs to print a conversion."""
        return Tensor("weights", MemoryDesc((1,), self.unit.a_type))

    @property
    def leading_mask(self) -> str:
        """The bits of an f32 that the unit's 16-bit type holds too."""
        return "0xffffe000" if self.unit.a_type == "f16" else "0xffff0000"

    @property
    def score_pitch(self) -> int:
        return self.tile_keys + SCORE_SKEW

    def places(self, right: StagedOperand) -> Iterator[tuple[int, int, int, Index, Index]]:
        """For each of a member's sums of a product: its blocks i and j, its component, and its row and column."""
        unit = self.unit
        for i in range(self.queries.blocks):
            for j in range(right.blocks):
                for component, (row, column) in enumerate(unit.sums):
                    first_row, first_column = self.queries.first_row + i * unit.m, right.first_row + j * unit.n
                    yield i, j, component, first_row + row, first_column + column

    @property
    def local_bytes(self) -> int:
        operands = sum(operand.local.size for operand in (self.queries, self.keys, self.values))
        factors = (operands + self.pieces * self.weights.size) * self.unit.element_size
        return factors + 4 * (self.tile_rows * (self.score_pitch + 2) + self.threads)

    def fits(self, device: Device) -> bool:
        sums = self.tile_rows * self.columns // self.threads
        if self.tile_keys < self.unit.depth or sums > MAX_SUMS or self.threads > device.max_group:
            return False
        has_work_for_all = self.threads * 4 // self.unit.element_size <= self.tile_keys * min(self.depth, self.columns)
        return has_work_for_all and self.local_bytes <= device.local_memory

    def __str__(self) -> str:
        return f"{self.tile_rows}x{self.tile_keys}"


@implementation("cl:attention:staged_gpu")
def attention_staged(op: Attention, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    require(not op.dropout, f"dropout is {op.dropout:g}; needs none")
    require_types(op, ("f32", *EXACT_PIECES), "query", "key", "value")
    require_elements(op)
    unit, why_no_unit = _unit(op, attr, device)
    problem = Head.of(op, attr)
    is_one_piece = why_no_unit or op.may_round_weights(attr.fpmath)
    pieces = 1 if is_one_piece else EXACT_PIECES[unit.a_type]
    kernels = [StagedAttention(problem, unit, *tile, pieces) for tile in TILES]
    needs_split = f"{why_no_unit}, or few queries and many keys"
    # This is asked twice, because finding the tiles that fit takes far longer.
    require(not why_no_unit or any(KeySplit.of(kernel, device).count > 1 for kernel in kernels), needs_split)
    kernels = [kernel for kernel in kernels if kernel.fits(device)]
    require(kernels, f"keys have {op.key.dims[-1]} elements and values {op.value.dims[-1]}; no tile of them fits")
    kernels.sort(key=lambda kernel: kernel.tile_rows > max(16, 2 * kernel.rows.count - 1))  # half empty ones go last
    splits = [KeySplit.of(kernel, device) for kernel in kernels]
    require(not why_no_unit or splits[0].count > 1, needs_split)
    for kernel, split in zip(kernels, splits):
        launches = split.launches(replace(kernel, is_split=split.count > 1), device, unit.options)
        yield Plan(problem.descs, launches, split.label(kernel))


def _unit(op: Attention, attr: Attr, device: Device) -> tuple[MatrixUnit, str]:
    """The device's matrix unit, or else multiply-adds and the reason for them."""
    try:
        require_types(op, EXACT_PIECES, "query")
        require_types(op, [op.query.dtype], "key", "value")
        unit = matrix_unit(device, op.query.dtype)
        unit.require_subnormals(attr.fpmath)
    except Declined as declined:
        return multiply_add_unit(), str(declined)
    return unit, ""


def _padded(length: int) -> int:
    return max(MIN_LENGTH, power_of_two_from(length))
