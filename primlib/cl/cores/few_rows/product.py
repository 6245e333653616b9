"""A contraction with what the kernels for few rows have to know besides."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.runtime_dims import known_of
from primlib.cl.cores.contraction import Contraction, Operand
from primlib.cl.cores.few_rows.activations import Activations
from primlib.cl.cores.few_rows.weights import WORD_TYPES
from primlib.cl.index import Index, round_up
from primlib.cl.plan import Tensor
from primlib.planning.require import require

FEW_ROWS = 16  # with more, a GEMM core is faster on float weights
SHORTEST_RUN = 8  # terms; they fill a word of 4-bit weights


@dataclass(frozen=True)
class RowsByWeights:
    """One matrix product, whose A goes through the prologue and the dynamic scales of `attr`. Only M may vary."""

    contraction: Contraction
    attr: Attr
    operands: tuple[Operand, ...]  # of the prologue

    @property
    def uses_levels(self) -> bool:
        """Whether the dot products are of integers."""
        return bool(self.attr.dynamic_scales) and self.contraction.b.tensors[0].desc.dtype in WORD_TYPES

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.contraction.tensors, *(operand.tensors[0] for operand in self.operands))

    @property
    def indices(self) -> tuple[Index, ...]:
        return (*self.contraction.indices, *(operand.offset for operand in self.operands))

    @property
    def known(self) -> Hashable:
        """All that a source can know of the product, at any number of rows."""
        operands = tuple((known_of(operand.tensors[0]), str(operand.offset)) for operand in self.operands)
        prologue = self.attr.prologue
        steps = prologue and (prologue.formula, prologue.norm, prologue.epsilon)
        return self.contraction.known, operands, steps, self.attr.dynamic_scales

    def run_divides(self) -> int:
        """The length of a run must divide this number. It is 0 if no scale and no zero point changes along K."""
        sizes = {"src": self.attr.dynamic_scales}
        for argument, (name, quant) in self.attr.quants.items():
            ndim = self.contraction.b.tensors[0].desc.ndim
            if name == "weights" and quant.mask >> (ndim - 2) & 1:
                sizes[argument] = quant.group_sizes(ndim)[-2]
        changing = {name: size for name, size in sizes.items() if size and size < self.contraction.k}
        for name, size in changing.items():
            require(
                size % SHORTEST_RUN == 0, f"{name} has groups of {size} along K; needs a multiple of {SHORTEST_RUN}"
            )
        return math.gcd(*changing.values())

    def activations(self, run: int, width: int, team: int = 1) -> Activations:
        """How the rows of A are prepared for runs of this length."""
        k = self.contraction.k
        group = self.attr.dynamic_scales or 0
        if group >= k:
            group = round_up(k, max(run, width))
        return Activations(self.contraction.a, self.operands, self.attr.prologue, k, width, group, team)
