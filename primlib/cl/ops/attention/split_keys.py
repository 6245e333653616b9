"""What the attention kernels on matrix units share: how they number their rows, and how they split the keys.

Query heads that share their keys are rows of the same block, so that they read those keys once. When there are too few
blocks of rows to fill the device, several work-groups each take a part of the keys, and a second kernel merges them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, unravel, var
from primlib.cl.ops.attention.head import Head
from primlib.cl.outline import outline_without
from primlib.cl.plan import Launch, Tensor, in_scratch, scalars_in
from primlib.layout import MemoryDesc
from primlib.primitives.attention import AttentionOp

THREADS_PER_UNIT = 192  # how many work-items keep a compute unit's share of the memory bus busy
MIN_SPLIT_KEYS = 128  # a shorter split would spend more on its partial sums than on its keys
# Weights are at most 1. They are scaled by this power of two, so that small ones do not vanish in f16.
WEIGHT_EXPONENT = 12
# How many 16-bit numbers it takes to hold a weight about as exactly as one f32 does.
EXACT_PIECES = {"f16": 2, "bf16": 3}


@dataclass(frozen=True)
class AttentionRows:
    """How rows are numbered. A *head* is one head of keys, and its rows are the queries of all its query heads."""

    problem: Head

    @property
    def sharing(self) -> int:
        """How many query heads share a head of keys. If the number of heads varies, a single head counts as many."""
        problem = self.problem
        if not problem.sharing:
            return 1
        is_fixed = isinstance(problem.query_sizes[-2], int)
        return problem.op.sharing[-1] if is_fixed else problem.sharing[-1]

    @property
    def heads(self) -> int:
        return self.problem.count // self.sharing

    @property
    def count(self) -> int:
        """How many rows one head has. The query heads vary fastest, so that a block's causal edge is short."""
        return self.problem.queries * self.sharing

    def of_query(self, row: Index, column: Index) -> list[Index]:
        """The coordinates of an element of query, mask or dst, for the variable `head`."""
        batch = self._batch()
        if batch:
            batch[-1] = batch[-1] * self.sharing + row % self.sharing
        return [*batch, row // self.sharing, column]

    def of_key(self, key: Index, column: Index) -> list[Index]:
        """The coordinates of an element of key or value, for the variable `head`."""
        return [*self._batch(), key, column]

    def _batch(self) -> list[Index]:
        sizes = self.problem.query_sizes[:-1]
        if sizes:
            sizes[-1] //= self.sharing
        return unravel(var("head"), sizes)


@dataclass(frozen=True)
class RowsKernel:
    """What both kernels on matrix units know of their problem."""

    problem: Head

    @property
    def op(self) -> AttentionOp:
        return self.problem.op

    @property
    def rows(self) -> AttentionRows:
        return AttentionRows(self.problem)

    @property
    def mask(self) -> Tensor:
        return Tensor("mask", self.problem.descs["mask"])


class BlockKernel(Protocol):
    """A kernel whose work-groups each take a block of `tile_rows` rows past `tile_keys` keys at a step."""

    @property
    def template(self) -> str: ...
    @property
    def rows(self) -> AttentionRows: ...
    @property
    def tile_rows(self) -> int: ...
    @property
    def tile_keys(self) -> int: ...
    @property
    def threads(self) -> int: ...
    @property
    def exponent_factor(self) -> float: ...


@dataclass(frozen=True)
class SplitMerge:
    """What merge_gpu.cl.mako needs. One work-item merges the splits of one element of dst."""

    rows: AttentionRows
    exponent_factor: float


@dataclass(frozen=True)
class KeySplit:
    """`count` work-groups share the keys of one block of rows, and each takes `keys` of them."""

    count: int
    keys: int

    @staticmethod
    def of(kernel: BlockKernel, device: Device) -> KeySplit:
        rows, keys = kernel.rows, kernel.rows.problem.keys
        threads = rows.heads * ceil_div(rows.count, kernel.tile_rows) * kernel.threads
        wanted = ceil_div(max(THREADS_PER_UNIT, kernel.threads) * device.compute_units, threads)
        count = min(wanted, keys // MIN_SPLIT_KEYS)
        if wanted <= 2 or count <= 1:  # the merge would cost more than the idle units do
            return KeySplit(1, keys)
        split_keys = max(1, ceil_div(keys, kernel.tile_keys) // count) * kernel.tile_keys
        return KeySplit(ceil_div(keys, split_keys), split_keys)

    def label(self, tile: object) -> str:
        return f"{tile} split {self.count}" if self.count > 1 else str(tile)

    def launches(self, kernel: BlockKernel, device: Device, options: str = "") -> tuple[Launch, ...]:
        """The launch of the kernel, and that of the merge if the keys are split."""
        rows = kernel.rows
        problem = rows.problem
        inputs = tuple(tensor for tensor in problem.tensors if not tensor.writes)
        dst = Tensor("dst", problem.descs["dst"], writes=True)
        blocks = ceil_div(rows.count, kernel.tile_rows)
        shared = {"rows": rows.count, "splits": self.count, **scalars_in(*problem.indices)}
        key = problem.source_key, rows.sharing, outline_without(kernel, "problem")

        def attend(outputs: tuple[Tensor, ...]) -> Launch:
            tensors = (*inputs, *outputs)
            return Launch(
                kernel.template,
                kernel,
                tensors,
                grid=(rows.heads * blocks * self.count,),
                group=(kernel.threads,),
                scalars={**shared, "blocks": blocks, "keys": problem.keys, "split_keys": self.keys},
                options="-cl-nv-maxrregcount=255" if device.compute_capability else options,
                ordered=tuple(tensor.name for tensor in tensors),
                source_key=key if problem.op.has_varying_dims else None,
            )

        if self.count == 1:
            return (attend((dst,)),)
        slots = rows.heads * rows.count * self.count
        partial = in_scratch({"partial_sums": (slots, problem.columns), "peaks": (slots,), "totals": (slots,)}).values()
        merge = Walk.over(MemoryDesc((dst.desc.size,))).launch(
            "ops/attention/merge_gpu.cl.mako",
            SplitMerge(rows, kernel.exponent_factor),
            (*(replace(tensor, writes=False) for tensor in partial), dst),
            device,
            shared,
            group=128,
        )
        return attend(tuple(partial)), merge
