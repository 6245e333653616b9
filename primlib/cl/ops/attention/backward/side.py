"""What one launch of attention's gradient holds, what passes by it, and where those lie."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from primlib.attr import Attr
from primlib.cl.index import Index, as_index, product, unravel, var
from primlib.cl.ops.attention.head import Head
from primlib.cl.plan import Launch, Tensor, in_scratch
from primlib.primitives.attention import AttentionBackward

STATISTICS = ("bases", "inverse_totals", "mean_diffs")


@dataclass(frozen=True)
class Side(Head):
    """One head's matrices, as the launch sees them that holds either queries or keys.

    In a kernel, `own` numbers the rows that are held and `other` those that pass by. `own_head` numbers the heads of
    the held rows. For keys, `sharer` counts the query heads that attend to them, and `head` is that query head.
    """

    holds_keys: bool = False

    @staticmethod
    def both(op: AttentionBackward, attr: Attr) -> tuple[Side, Side]:
        """The sides in the order of their launches."""
        queries = Side.of(op, attr)
        return queries, replace(queries, holds_keys=True)

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        written = ("diff_key", "diff_value", "diff_mask") if self.holds_keys else ("diff_query", *STATISTICS)
        outputs = {output.name for output in self.op.outputs}
        dtype = "f64" if any(desc.dtype == "f64" for desc in self.descs.values()) else "f32"
        statistics = in_scratch(dict.fromkeys(STATISTICS, (max(1, self.count * self.queries),)), dtype).values()
        tensors = [Tensor(name, desc) for name, desc in self.descs.items() if name in written or name not in outputs]
        tensors += [replace(tensor, desc=tensor.desc.with_varying([0])) for tensor in statistics]
        return tuple(replace(tensor, writes=tensor.name in written) for tensor in tensors)

    def _named(self, *names: str) -> list[Tensor]:
        by_name = {tensor.name: tensor for tensor in self.tensors}
        return [by_name[name] for name in names]

    @property
    def held(self) -> list[Tensor]:
        """This side's factor of the scores, and its factor of the weights' gradient."""
        return self._named("key", "value") if self.holds_keys else self._named("query", "diff_dst")

    @property
    def passing(self) -> list[Tensor]:
        """The other factors of those two products."""
        return self._named("query", "diff_dst") if self.holds_keys else self._named("key", "value")

    @property
    def results(self) -> list[Tensor]:
        """The outputs. Each is a weighted sum of the rows of the `passing` tensor at the same position."""
        return self._named("diff_key", "diff_value") if self.holds_keys else self._named("diff_query")

    @property
    def mask(self) -> Tensor:
        return self._named("mask")[0]

    @property
    def diff_mask(self) -> Tensor:
        return self._named("diff_mask")[0]

    @property
    def lengths(self) -> tuple[int, int]:
        """The elements in a row of the first factors, and in one of the second."""
        return self.depth, self.columns

    @property
    def result_factors(self) -> tuple[float | None, float]:
        """What the sums of each result are multiplied by."""
        return self.op.scale, 1.0

    @property
    def writes_mask(self) -> bool:
        return self.holds_keys and "diff_mask" in self.descs

    @property
    def own_heads(self) -> int:
        return math.prod(self.held[0].desc.dims[:-2])

    @property
    def own_rows(self) -> int:
        return self.keys if self.holds_keys else self.queries

    @property
    def own_count(self) -> Index | int:
        """`own_rows` as a kernel knows it."""
        return self.key_count if self.holds_keys else self.query_count

    def placed(self, own: Any, other: Any) -> tuple[Any, Any]:
        """The query and the key of the score between a held row and a passing one."""
        return (other, own) if self.holds_keys else (own, other)

    @cached_property
    def _key_sizes(self) -> list[Index | int]:
        key = Tensor("key", self.descs["key"])
        return [key.size(dim) for dim in range(key.desc.ndim - 2)]

    @cached_property
    def _shares(self) -> list[Index | int]:
        """For each batch dim, the query heads that share one head of keys, as a kernel knows them."""
        sizes = zip(self._key_sizes, self.query_sizes, self.op.sharing)
        return [full if isinstance(own, int) and own == 1 else shared for own, full, shared in sizes]

    @property
    def sharers(self) -> Index | int:
        """How many heads' rows pass by the held ones."""
        if not self.count:
            return 0
        return product(self._shares) if self.holds_keys else 1

    @property
    def query_head(self) -> Index:
        """The value of `head`, from `own_head` and `sharer`."""
        if not self.holds_keys or not self.count:
            return var("own_head")
        outer = unravel(var("own_head"), self._key_sizes)
        inner = unravel(var("sharer"), self._shares)
        number = Index()
        for size, shared, first, offset in zip(self.query_sizes, self._shares, outer, inner):
            number = as_index(number * size + first * shared + offset)
        return number

    def at(self, tensor: Tensor, row: Index, column: Index) -> Index:
        if self.holds_keys and tensor.name in ("key", "value", "diff_key", "diff_value"):
            return tensor.at([*unravel(var("own_head"), self._key_sizes), row, column])
        return super().at(tensor, row, column)

    def launch(
        self, template: str, kernel: Any, groups: int, group: int, scalars: Mapping[str, int], choices: Hashable
    ) -> Launch:
        """`choices` are all that sets the `kernel` apart from others for this side."""
        indices = [*self.indices, *self._key_sizes]
        source_key = self.source_key, self.holds_keys, str(self.sharers), choices
        return Launch(
            template, kernel, self.tensors, (groups,), (group,), scalars, indices=indices, source_key=source_key
        )
