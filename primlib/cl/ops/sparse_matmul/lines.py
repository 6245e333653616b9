"""A sparse product as its kernels see it: lines of dst, each with its entries."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.index import Index
from primlib.cl.plan import Launch, Tensor
from primlib.op import Descs
from primlib.primitives.sparse_matmul import SparseMatmul

T = TypeVar("T")


def list_tensor(name: str, descs: Descs, argument: str) -> Tensor:
    """An argument of rank 1 under another name. Its length stays out of the source."""
    return Tensor(name, descs[argument].with_varying([0]), argument=argument)


@dataclass(frozen=True)
class SparseLines:
    """The tensors of the loop in this folder's `__init__.py`."""

    starts: Tensor
    places: Tensor
    values: Tensor
    dense: Tensor
    epilogue: Epilogue
    is_transposed: bool  # whether the lines are the columns of dst

    @staticmethod
    def of(op: SparseMatmul, attr: Attr, descs: Descs) -> SparseLines:
        """The lines over the op's own arguments. Those are in order only for a src in CSR."""
        return SparseLines(
            starts=list_tensor("starts", descs, "rows"),
            places=list_tensor("places", descs, "columns"),
            values=list_tensor("values", descs, op.sparse),
            dense=Tensor("dense", descs[op.dense], argument=op.dense),
            epilogue=Epilogue.of(descs, attr, op=op),
            is_transposed=op.sparse == "weights",
        )

    def oriented(self, pair: Sequence[T]) -> list[T]:
        """Turn a line or a place, and a position along it, into a row and a column, or the other way round."""
        return list(reversed(pair) if self.is_transposed else pair)

    @property
    def count(self) -> int:
        return self.oriented(self.epilogue.output.desc.dims)[0]

    @property
    def length(self) -> int:
        """The elements of a line."""
        return self.oriented(self.epilogue.output.desc.dims)[1]

    @property
    def place_count(self) -> int:
        return self.oriented(self.dense.desc.dims)[0]

    def dense_at(self, place: Index, position: Index) -> Index:
        return self.dense.at(self.oriented([place, position]))

    def launch(self, name: str, plan: Any, groups: int, group: int, **scalars: int) -> Launch:
        """A launch of this folder's template `name`."""
        tensors = (self.starts, self.places, self.values, self.dense, *self.epilogue.tensors)
        scalars |= {"line_count": self.count, "place_count": self.place_count, "entries": self.values.desc.size}
        return Launch(f"ops/sparse_matmul/{name}.cl.mako", plan, tensors, (groups,), (group,), scalars, wide=group == 1)
