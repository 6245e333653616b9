"""What the attention kernels share: one head's tensors, addressed by the variable `head`."""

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
    op: Attention
    descs: Descs
    exp = exp(variable("x"))

    @staticmethod
    def of(op: Attention, attr: Attr) -> Head:
        return Head(op, resolve_layouts(op, attr))

    @property
    def count(self) -> int:
        """Over all batch dims."""
        return math.prod(self.op.query.dims[:-2])

    @property
    def queries(self) -> int:
        return self.op.query.dims[-2]

    @property
    def keys(self) -> int:
        return self.op.key.dims[-2]

    @property
    def depth(self) -> int:
        return self.op.query.dims[-1]

    @property
    def columns(self) -> int:
        return self.op.value.dims[-1]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(Tensor(name, desc, writes=name == "dst") for name, desc in self.descs.items())

    def at(self, tensor: Tensor, row: Index, column: Index) -> Index:
        batch = unravel(var("head"), self.op.query.dims[:-2])
        if tensor.name in ("key", "value"):
            batch = [coordinate // shared for coordinate, shared in zip(batch, self.op.sharing)]
        return tensor.at([*batch, row, column])
