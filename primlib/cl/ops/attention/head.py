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
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.index import Index, unravel, var
from primlib.cl.plan import Tensor
from primlib.expr import exp, variable
from primlib.op import Descs
from primlib.planning.require import resolve_layouts
from primlib.primitives.attention import Attention


@dataclass(frozen=True)
class Head:
    """One head's matrices. The kernel's variable `head` numbers the heads over all batch dims."""

    op: Attention
    descs: Descs
    exp = exp(variable("x"))

    @staticmethod
    def of(op: Attention, attr: Attr) -> Head:
        return Head(op, resolve_layouts(op, attr))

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

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(Tensor(name, desc, writes=name == "dst") for name, desc in self.descs.items())

    def at(self, tensor: Tensor, row: Index, column: Index) -> Index:
        """The offset of an element of this head's matrix in `tensor`. Several query heads may share keys and values."""
        batch = unravel(var("head"), self.op.query.dims[:-2])
        if tensor.name in ("key", "value"):
            batch = [coordinate // shared for coordinate, shared in zip(batch, self.op.sharing)]
        return tensor.at([*batch, row, column])
