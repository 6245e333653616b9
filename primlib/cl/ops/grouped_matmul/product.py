"""What the kernels of grouped matmul share: where the factors lie, and how the sums are made and finished."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.contraction import K, M, N, Operand, product_epilogue
from primlib.cl.index import Index, var
from primlib.cl.plan import Launch, Tensor
from primlib.op import Descs
from primlib.planning.require import require
from primlib.primitives.grouped_matmul import GroupedMatmul

GROUP = var("group")


class GroupTensor(Tensor):
    """An operand of the epilogue that has a row for each group, where dst has the rows of all the groups."""

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        return super().at([GROUP, coordinates[-1]])


@dataclass(frozen=True)
class GroupedProduct:
    """The product of one group, over the variables `group`, `m`, `n` and `k`. `m` and `k` count through all groups."""

    op: GroupedMatmul
    a: Operand
    b: Operand
    sizes: Tensor
    epilogue: Epilogue
    arithmetic: Arithmetic

    @staticmethod
    def of(op: GroupedMatmul, attr: Attr, descs: Descs) -> GroupedProduct:
        a = Operand.factor(op, descs, attr, "src", [M, K])
        b = Operand.factor(op, descs, attr, "weights", [GROUP, K, N] if op.divides_rows else [K, N])
        epilogue = product_epilogue(op, descs, attr)
        if op.divides_rows:
            epilogue = _by_group(epilogue, "bias", "weights_scales", *attr.operands_by_group)
        arithmetic = Arithmetic.of(op, descs, attr, "src", "weights")
        return GroupedProduct(op, a, b, Tensor("sizes", descs["sizes"]), epilogue, arithmetic)

    @property
    def columns(self) -> int:
        return self.op.dst.dims[-1]

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.a.tensors, *self.b.tensors, self.sizes, *self.epilogue.tensors)

    def coordinates(self, n: Index) -> list[Index]:
        """Where the sum for the row `m` and the column `n` goes in dst."""
        return [M, n] if self.op.divides_rows else [GROUP, M, n]

    def widened(self) -> GroupedProduct:
        """The product with sums that are wide enough for any problem."""
        if self.arithmetic.is_integer:
            return replace(self, arithmetic=Arithmetic("long"))
        has_f64 = any(tensor.desc.dtype == "f64" for tensor in self.tensors)
        return replace(self, arithmetic=Arithmetic("double" if has_f64 else "float"))

    def require_sums_in_32_bits(self) -> None:
        if self.arithmetic.is_integer:
            largest = self.op.src.dims[1] * self.a.largest_term * self.b.largest_term
            require(largest < 2**31, f"a sum of these integers can reach {largest}; needs less than 2^31")

    def launch(self, name: str, plan: Any, groups: int, group: int, **scalars: int) -> Launch:
        """A launch of this folder's template `name`."""
        m_size, k_size = self.op.src.dims
        scalars |= {"group_count": self.op.groups, "m_size": m_size, "k_size": k_size}
        template = f"ops/grouped_matmul/{name}.cl.mako"
        return Launch(template, plan, self.tensors, (groups,), (group,), scalars, wide=group == 1)


def _by_group(epilogue: Epilogue, *names: str) -> Epilogue:
    return epilogue.map_tensors(lambda own: GroupTensor(own.name, own.desc) if own.name in names else own)
