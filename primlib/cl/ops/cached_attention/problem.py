"""What the kernels of attention over a cache share: sizes, tensors, and the launches that append and merge.

A *head* of these kernels is one head of keys in one sequence. Its *rows* are the queries that read those keys: with 3
query heads for each, row 7 is query head 1 of token 2. A kernel that *splits* a head's keys among work-groups leaves
three things in scratch for each row and split: the largest score, the total of the weights, and the weighted sums.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.runtime_dims import known_of
from primlib.cl.cores.threads.threads import LINE_BYTES
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, lanes, var
from primlib.cl.plan import Launch, Tensor, in_scratch
from primlib.dtypes import DTYPES
from primlib.expr import exp, variable
from primlib.op import Descs
from primlib.planning.require import resolve_layouts
from primlib.primitives.cached_attention import CachedAttention

_CACHES = ("key_cache", "value_cache", "next_key_cache", "next_value_cache")
# The dims that kernels take as arguments if they vary: the batch, the tokens and the capacity.
_ARGUMENT_DIMS = {
    **dict.fromkeys(("query", "key", "value", "dst"), (0, 1)),
    **dict.fromkeys(_CACHES, (0, 2)),
    **dict.fromkeys(("lengths", "cos", "sin"), (0,)),
    "mask": (0, 2, 3),
    "sinks": (),
}
_C_NAMES = {"cos": "cosines", "sin": "sines"}  # in OpenCL C, `cos` and `sin` are the names of functions
CPU_APPENDERS, GPU_APPENDERS = 8, 128  # work-items that share one head's new rows


class Pair(NamedTuple):
    """Where the rotary embedding finds what it needs for an element."""

    number: Index  # the column of the tables
    side: Index  # 0 for a pair's first element, and 1 for its second
    partner: Index  # the other element


@dataclass(frozen=True)
class CacheProblem:
    op: CachedAttention
    descs: Descs  # with the dims marked that the kernels take as arguments
    width: int  # of the vectors along a query, a key or a value
    exp = exp(variable("x"))

    @staticmethod
    def of(op: CachedAttention, attr: Attr, widest: int) -> CacheProblem:
        descs = resolve_layouts(op, attr)
        for name, desc in op.descs.items():
            descs[name] = descs[name].with_varying({dim: desc.varying[dim] for dim in _argument_dims(op, name)})
        turned_together = 2 * op.pairs if op.interleaved else op.pairs
        return CacheProblem(op, descs, math.gcd(widest, op.query.dims[3], op.value.dims[3], turned_together))

    @property
    def key_heads(self) -> int:
        return self.op.key.dims[2]

    @property
    def heads(self) -> int:
        """The heads of keys in all sequences."""
        return self.op.key.dims[0] * self.key_heads

    @property
    def rows(self) -> int:
        """The queries of one head of keys."""
        return self.op.query.dims[1] * self.op.sharing

    @property
    def depth(self) -> int:
        """The elements of one query or key."""
        return self.op.query.dims[3]

    @property
    def columns(self) -> int:
        """The elements of one value, and of one row of the output."""
        return self.op.value.dims[3]

    @property
    def most_keys(self) -> int:
        """The most keys that one token can see."""
        capacity = self.op.key_cache.dims[2]
        return min(capacity, self.op.window or capacity)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        outputs = [output.name for output in self.op.outputs]
        return {
            name: Tensor(_C_NAMES.get(name, name), desc, writes=name in outputs, argument=name)
            for name, desc in self.descs.items()
        }

    @cached_property
    def tokens(self) -> Index | int:
        """The number of new tokens, as a kernel knows it."""
        return self.tensors["query"].size(1)

    @cached_property
    def capacity(self) -> Index | int:
        """The tokens that the cache has room for, as a kernel knows it."""
        return self.tensors["key_cache"].size(2)

    @property
    def elements(self) -> Index:
        """The elements of a row that lie in its vector number `v`."""
        return var("v") * self.width + lanes(self.width)

    @property
    def pair(self) -> Pair:
        """The pair of each of the `elements`."""
        elements, pairs = self.elements, self.op.pairs
        if self.op.interleaved:
            return Pair(elements // 2, elements % 2, elements // 2 * 2 + 1 - elements % 2)
        return Pair(elements % pairs, elements // pairs, (elements + pairs) % (2 * pairs))

    def in_cache(self, tensor: Tensor, position: str, elements: Index | None = None) -> Index:
        """The offset of elements of this head's key or value at the position that a C variable holds."""
        columns = self.elements if elements is None else elements
        return tensor.at([var("sequence"), var("key_head"), var(position), columns])

    def in_token(self, tensor: Tensor, head: str, elements: Index | None = None) -> Index:
        """The offset of elements of the row of `token` in query, key, value or dst, for the head in a C variable."""
        columns = self.elements if elements is None else elements
        return tensor.at([var("sequence"), var("token"), var(head), columns])

    def line_starts(self, cache: Tensor) -> list[Index]:
        """The elements of a cache's row at which its cache lines start."""
        return [Index(column) for column in range(0, cache.desc.dims[3], LINE_BYTES // DTYPES[cache.desc.dtype].size)]

    def partial_results(self, splits: int) -> tuple[Tensor, ...]:
        """The tensors in scratch that the splits leave their results in. A single split needs none."""
        if splits == 1:
            return ()
        count = self.heads * self.rows * splits
        shapes = {"split_sums": (count * self.columns,), "split_maxima": (count,), "split_totals": (count,)}
        return tuple(in_scratch(shapes).values())

    def launch(
        self,
        template: str,
        decisions: Hashable,
        tensors: Sequence[Tensor],
        grid: tuple[int, ...],
        group: int = 1,
        **scalars: int,
    ) -> Launch:
        """A launch of a template of this folder, whose `plan` is this problem and the planner's `decisions`."""
        known = tuple(known_of(tensor) for tensor in self.tensors.values())
        return Launch(
            f"ops/cached_attention/{template}.cl.mako",
            KernelOfProblem(self, decisions),
            tuple(tensors),
            grid,
            (group, 1, 1)[: len(grid)],
            scalars,
            in_place=True,
            wide=group == 1,
            indices=[self.tokens, self.capacity],
            source_key=(known, repr(self.op.parameters), self.width, decisions),
        )

    def named(self, *names: str) -> list[Tensor]:
        """Those of the named arguments that the problem has."""
        return [self.tensors[name] for name in names if name in self.tensors]

    @property
    def attending_tensors(self) -> list[Tensor]:
        """What a kernel needs to attend, once the new tokens are in the next caches."""
        names = "query", "next_key_cache", "next_value_cache", "lengths", "cos", "sin", "mask", "sinks", "dst"
        return self.named(*names)

    def append(self, device: Device) -> Launch:
        """The launch that puts the new tokens into the next caches."""
        parts = CPU_APPENDERS if device.family == "cpu" else GPU_APPENDERS
        group = 1 if device.family == "cpu" else math.gcd(parts, device.max_group)
        tensors = self.named("key", "value", *_CACHES, "lengths", "cos", "sin")
        return self.launch("append", parts, tensors, (parts // group * self.heads,), group)

    def merge(self, splits: int, device: Device) -> tuple[Launch, ...]:
        """The launch that merges the splits' results into dst, if there are several."""
        if splits == 1:
            return ()
        members = 1 if device.family == "cpu" else min(32, device.max_group)
        tensors = [*self.partial_results(splits), *self.named("sinks", "dst")]
        return (self.launch("merge", members, tensors, (self.heads * self.rows,), members, splits=splits),)

    def splits_for(self, groups: int, wanted: int, run: int) -> int:
        """Into how many parts to split the keys so that `groups` work-groups become `wanted`. Each has a whole run."""
        return max(1, min(ceil_div(wanted, groups), self.most_keys // run))


class KernelOfProblem(NamedTuple):
    """What a template of this folder sees as its `plan`."""

    problem: CacheProblem
    decisions: Any


def _argument_dims(op: CachedAttention, name: str) -> list[int]:
    """The varying dims of an argument that kernels take as arguments. One that broadcasts just now stays fixed."""
    desc = op.descs[name]
    batch, tokens, heads, _ = op.query.dims
    spanned = (batch, heads, tokens, op.key_cache.dims[2]) if name == "mask" else desc.dims
    return [dim for dim in _ARGUMENT_DIMS[name] if dim in desc.varying and desc.dims[dim] == spanned[dim]]
