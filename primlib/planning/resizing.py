"""New sizes without planning. One plan serves a whole class of sizes, if it has formulas for its launches.

The sizes of a Dim fall into the classes 1, 2, 3 to 4, 5 to 8, and so on. A matmul on `batch * length` rows that meets
batch=5 and length=40 is planned at the *top* of those classes, which is batch=8 and length=64. That plan says that
its scalar `m_size` is `batch * length`. Every size of the classes then only has to evaluate the formula.

The top is the largest size, so its scratch and its index type suffice for the others. And it does not depend on which
size came first, so neither do the bits of a result, and a later process finds the plan in the plan cache.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping

from primlib.attr import Attr
from primlib.dims import Dim, dims_of
from primlib.errors import InvalidArgument, Unimplemented
from primlib.op import Descs, Op
from primlib.planning.choice import Question
from primlib.planning.dispatch import PrimitiveDesc
from primlib.runtime.backend import Executable
from primlib.runtime.plan import Plan

MAX_CLASSES = 256  # whose plans a problem keeps

Describe = Callable[[Op, Attr], PrimitiveDesc]
Job = Callable[[], None]


def top_of_class(dim: Dim, size: int) -> int:
    """The largest size in the class of `size` that the Dim allows."""
    count = 2 ** max(0, size // dim.multiple_of - 1).bit_length()
    if dim.max is not None:
        count = min(count, dim.max // dim.multiple_of)
    return count * dim.multiple_of


class Resizer:
    """Finds descriptors for the sizes of one problem with named dims. `describe` plans it at the top of a class.

    A process that meets batches of 1 and of 16 will sooner or later meet those between, and so will the next process.
    So once it has had to plan a class, it gives `defer` a job for each of those, which puts it in the plan cache.
    """

    def __init__(self, op: Op, attr: Attr, describe: Describe, defer: Callable[[Job], None] | None = None) -> None:
        descs = (op.descs | attr.operands).values()
        self._dims = dims_of(*(dim for desc in descs for dim in desc.named_dims))
        # A planner cannot tell how the strides of a view follow the sizes, nor the number of some scales.
        has_views = any(desc.is_symbolic and not desc.spelling for desc in descs)
        arguments = attr.arguments(op.descs)
        self._must_plan = has_views or any(arguments[name].is_symbolic for name in (*attr.quants, *attr.outputs))
        self._top = functools.lru_cache(MAX_CLASSES)(functools.partial(_plan_top, op, attr, describe, self._dims))
        self._store = functools.partial(_store_top, op, attr, describe, self._dims)
        self._defer = defer
        self._has_planned = False
        self._known: set[tuple[int, ...]] = set()  # the tops of the classes that were met or deferred

    def resized(self, op: Op, attr: Attr, sizes: Mapping[str, int]) -> PrimitiveDesc | None:
        """The descriptor of `op` and `attr`, which are the problem at `sizes`. It is None if they must be planned."""
        if self._must_plan:
            return None
        tops = tuple(top_of_class(dim, sizes[dim.name]) for dim in self._dims)
        top = self._top(*tops)
        if top is not None and tops not in self._known and len(self._known) < MAX_CLASSES:
            self._known.add(tops)
            self._has_planned |= top.pd._was_missing_from_cache
            if self._has_planned and self._defer:
                self._defer_classes_between(self._defer)
        descs = op.descs | attr.operands
        if top is None or not top.holds(descs):
            return None
        return ResizedDesc(top, op, attr, descs, sizes)

    def _defer_classes_between(self, defer: Callable[[Job], None]) -> None:
        spans = [_tops_between(dim, min(tops), max(tops)) for dim, tops in zip(self._dims, zip(*self._known))]
        for tops in itertools.islice(itertools.product(*spans), MAX_CLASSES):
            if tops not in self._known:
                self._known.add(tops)
                defer(functools.partial(self._store, *tops))


def _tops_between(dim: Dim, lowest: int, highest: int) -> list[int]:
    """The tops of the Dim's classes, from one of them to another."""
    tops = [lowest]
    while tops[-1] < highest:
        tops.append(top_of_class(dim, tops[-1] + dim.multiple_of))
    return tops


class TopPlan:
    """The plan at the top of a class, with formulas."""

    def __init__(self, pd: PrimitiveDesc) -> None:
        self.pd = pd

    @functools.cached_property
    def executable(self) -> Executable:
        return self.pd.build()

    def holds(self, descs: Descs) -> bool:
        """Whether no tensor is empty, or larger than at the top, as one with a dim of `100 - length` is."""
        own = self.pd.descs
        return all(0 < size <= most for name in descs for size, most in zip(descs[name].dims, own[name].dims))


def _plan_top(op: Op, attr: Attr, describe: Describe, dims: tuple[Dim, ...], *tops: int) -> TopPlan | None:
    """The plan at these sizes, unless the problem is not valid there or the plan has no formulas in its Dims."""
    sizes = {dim.name: top for dim, top in zip(dims, tops)}
    try:
        pd = describe(op.at(sizes), attr.at(sizes))
    except (InvalidArgument, Unimplemented):
        return None
    # A planner may put a Dim of its own in place of one, to say that this very size is a multiple of something.
    used = dims_of(*(formula for launch in pd.formulas for formula in (*launch.grid, *launch.scalars)))
    return TopPlan(pd) if pd.formulas and set(used) <= set(dims) else None


def _store_top(op: Op, attr: Attr, describe: Describe, dims: tuple[Dim, ...], *tops: int) -> None:
    """Put the plan at these sizes in the plan cache, with its sources."""
    top = _plan_top(op, attr, describe, dims, *tops)
    if top is not None:
        top.pd._is_known_to_need_a_compile()


class ResizedDesc(PrimitiveDesc):
    """A problem that runs on the kernels of a larger one. Only asking for its `chosen_plan` runs a planner."""

    def __init__(self, top: TopPlan, op: Op, attr: Attr, descs: Descs, sizes: Mapping[str, int]) -> None:
        vars(self).update(vars(top.pd))
        self.op = op
        self.attr = attr
        self._question = Question(op, attr, *top.pd._question[2:])
        self._adopt(top.pd._choice._replace(descs={**top.pd.descs, **descs}), None, None)
        self._top = top
        self._sizes = sizes

    @property
    def sources(self) -> tuple[str, ...]:
        return self._top.pd.sources if self._is_resized else super().sources

    def build(self) -> Executable:
        if not self._is_resized:
            return super().build()
        return self._top.executable.resized([launch.at(self._sizes) for launch in self.formulas])

    @property
    def _is_resized(self) -> bool:
        """It is not in a copy that `with_plan` has given a plan of its own."""
        return self.formulas is self._top.pd.formulas

    def _plan_again(self) -> Plan:
        return self._dispatch()[1]
