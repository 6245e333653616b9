"""What the attention kernels share: the sizes and addresses of one head.

Every kernel uses the *online softmax*, so the scores are never stored. It goes through the keys a run at a time, and
keeps three things for each query: the largest score so far, the total of the weights, and the weighted sum of values.

    largest, total, sums = -inf, 0, 0
    for each run of keys:
        scores = scale * query @ keys.T + mask
        new_largest = max(largest, max(scores))
        rescale = exp(largest - new_largest)        # earlier weights were relative to the old maximum
        weights = exp(scores - new_largest)
        total = total * rescale + sum(weights)
        sums = sums * rescale + weights @ values
        largest = new_largest
    dst = sums / total

With the scores [1, 3] in runs of one key, the first run leaves total = 1. The second rescales that by exp(1 - 3) and
adds its own weight of 1, which gives the 1.135 that a softmax relative to the maximum has.

The batch dims and the numbers of queries and keys are launch arguments if they are `varying`. The lengths of a key and
of a value size a kernel's arrays, so they are always in its source.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from primlib.attr import Attr
from primlib.cl.codegen.runtime_dims import known_of
from primlib.cl.index import Index, argument, unravel, var
from primlib.cl.plan import Tensor
from primlib.dims import Size
from primlib.expr import exp, variable
from primlib.op import Descs
from primlib.planning.require import resolve_layouts
from primlib.primitives.attention import AttentionOp

AnyHead = TypeVar("AnyHead", bound="Head")


@dataclass(frozen=True)
class Head:
    """One head's matrices. The kernel's variable `head` numbers the heads over all batch dims."""

    op: AttentionOp
    descs: Descs  # with the dims marked that the kernels take as arguments
    exp = exp(variable("x"))

    @classmethod
    def of(cls: type[AnyHead], op: AttentionOp, attr: Attr) -> AnyHead:
        descs = resolve_layouts(op, attr)
        if op.has_varying_dims:
            descs = {name: desc.with_varying(_argument_dims(op, name)) for name, desc in descs.items()}
        return cls(op, descs)

    @property
    def count(self) -> int:
        """The number of heads over all batch dims."""
        return math.prod(self.op.query.dims[:-2])

    @property
    def queries(self) -> int:
        return self.op.query.dims[-2]

    @property
    def keys(self) -> int:
        return self.op.key.dims[-2]

    @property
    def depth(self) -> int:
        """The elements of one query or key."""
        return self.op.query.dims[-1]

    @property
    def columns(self) -> int:
        """The elements of one value, and of one row of the output."""
        return self.op.value.dims[-1]

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        outputs = {output.name for output in self.op.outputs}
        return tuple(Tensor(name, desc, writes=name in outputs) for name, desc in self.descs.items())

    @cached_property
    def query_sizes(self) -> list[Index | int]:
        """The batch dims and the number of queries, as a kernel knows them."""
        query = Tensor("query", self.descs["query"])
        return [query.size(dim) for dim in range(query.desc.ndim - 1)]

    @property
    def query_count(self) -> Index | int:
        """The number of queries, as a kernel knows it."""
        return self.query_sizes[-1]

    @cached_property
    def key_count(self) -> Index | int:
        """The number of keys, as a kernel knows it."""
        return Tensor("key", self.descs["key"]).size(self.op.key.ndim - 2)

    @property
    def first_visible(self) -> str:
        """`Attention.first_visible` in C. It may be negative."""
        if self.op.causal == "top_left":
            return "1"
        return f"(1 + (long){self.key_count} - (long){self.query_count})"

    @property
    def sharing(self) -> list[int]:
        """`Attention.sharing`, but 1 where the keys broadcast, since their addresses ignore that dim at any size."""
        return [1 if size == 1 else shared for size, shared in zip(self.op.key.dims, self.op.sharing)]

    @property
    def indices(self) -> list[Index | int]:
        """The sizes that the templates print, for a launch to find its scalars in."""
        sequence = [argument("sequence", self.op.sequence)] if self.op.dropout else []
        return [*self.query_sizes, self.key_count, *sequence]

    @property
    def least_kept(self) -> int:
        """The least value of a random word's top 24 bits for which dropout keeps a weight."""
        return math.ceil(self.op.dropout * 2**24)

    @property
    def source_key(self) -> Hashable:
        """All that a source can know of the problem."""
        parameters = self.op.causal, repr(self.op.scale), self.op.dropout
        return tuple(map(known_of, self.tensors)), tuple(self.sharing), *parameters

    def is_transposed(self, tensor: Tensor) -> bool:
        """Whether the rows of a head's matrix lie side by side in `tensor`."""
        return self.at(tensor, var("row"), Index()).stride_along("row") == 1

    def at(self, tensor: Tensor, row: Index, column: Index) -> Index:
        """The offset of an element of this head's matrix in `tensor`. Several query heads may share keys and values."""
        batch = unravel(var("head"), self.query_sizes[:-1])
        if tensor.name in ("key", "value"):
            batch = [coordinate // shared for coordinate, shared in zip(batch, self.sharing)]
        return tensor.at([*batch, row, column])


def _argument_dims(op: AttentionOp, name: str) -> dict[int, Size | None]:
    """The varying dims of an argument, but for the length of a key or a value, and those that broadcast just now."""
    desc = op.descs[name]
    if name == "state":
        return {}
    spanned = op.score_dims if name in ("mask", "diff_mask") else (*op.query.dims[:-2], desc.dims[-2])
    varying = {dim: size for dim, size in desc.varying.items() if dim < len(spanned)}
    return {dim: size for dim, size in varying.items() if desc.dims[dim] != 1 or spanned[dim] <= 1}
