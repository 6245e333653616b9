"""Plans for top-k. A *row* is the elements along the axis, and one element *beats* another if it comes earlier in dst.

**The heap** holds the places of the best k elements so far, in `indices` itself, with the worst of them at its root.
Most elements lose to the root at once, so a CPU tests a whole vector of them against it. At the end the heap is sorted.

**The tournament** deals a row's elements in turn to its work-items. Each enters its best, and the winner goes to dst.
Only the winner's owner then looks for its next best. That takes k rounds, so it suits a small k.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.emitter import STORAGE
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, lanes, power_of_two_within, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_types, resolve_layouts, with_varying_dims
from primlib.primitives.top_k import TopK

TEAM = 256  # work-items in a tournament, if a row is that long
SMALLEST_TEAM = 32
MAX_ROUNDS = 256
ROWS_PER_TASK = 64  # on a CPU, where a work-group of one short row would cost more than its work


@dataclass(frozen=True)
class TopKRows:
    """The decisions for the templates of this folder. The kernel's variable `row` numbers the rows."""

    op: TopK
    descs: Descs
    width: int = 1  # of the vectors that are tested against the heap's root
    team: int = 1

    @staticmethod
    def of(op: TopK, attr: Attr, width: int = 1, team: int = 1) -> TopKRows:
        return TopKRows(op, with_varying_dims(op, attr, resolve_layouts(op, attr)), width, team)

    @property
    def count(self) -> int:
        """The number of rows."""
        return math.prod(size for dim, size in enumerate(self.op.src.dims) if dim != self.op.axis)

    @property
    def sizes(self) -> list[Index | int]:
        """The dims of src, as a kernel knows them."""
        src = Tensor("src", self.descs["src"])
        return [src.size(dim) for dim in range(src.desc.ndim)]

    @property
    def length(self) -> Index | int:
        """The elements of a row, as a kernel knows them."""
        return self.sizes[self.op.axis]

    @property
    def has_floats(self) -> bool:
        return DTYPES[self.op.src.dtype].is_float

    @property
    def number(self) -> str:
        """The C type in which elements are compared."""
        return "real" if self.has_floats else STORAGE[self.op.src.dtype]

    def at(self, tensor: Tensor, place: str, width: int = 1) -> Index:
        """The offset of `width` elements of the row, from the place that a C variable holds."""
        others = unravel(var("row"), [size for dim, size in enumerate(self.sizes) if dim != self.op.axis])
        return tensor.at([*others[: self.op.axis], var(place) + lanes(width), *others[self.op.axis :]])

    def plan(self, template: str, groups: int, group: int) -> Plan:
        if 0 in (self.count, self.op.taken):
            return Plan(self.descs, ())
        tensors = tuple(Tensor(name, desc, writes=name != "src") for name, desc in self.descs.items())
        scalars = {"items": self.count, "k": self.op.taken}
        launch = Launch(
            f"ops/top_k/{template}.cl.mako", self, tensors, (groups,), (group,), scalars, indices=self.sizes
        )
        return Plan(self.descs, (launch,))


@implementation("cl:top_k:tournament_gpu")
def top_k_gpu(op: TopK, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    length = op.src.dims[op.axis]
    require(length >= SMALLEST_TEAM, f"a row has {length} elements; needs at least {SMALLEST_TEAM}")
    team = power_of_two_within(min(TEAM, device.max_group, length))
    require(op.taken <= MAX_ROUNDS, f"k is {op.taken}; needs at most {MAX_ROUNDS}")
    rows = TopKRows.of(op, attr, team=team)
    yield rows.plan("tournament_gpu", rows.count, team)


@implementation("cl:top_k:heap_cpu")
def top_k_cpu(op: TopK, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    require_types(op, ("f32", "f16", "bf16"), "src")
    require(device.lanes > 1, "the device has no vectors; needs at least 2 lanes")
    rows = TopKRows.of(op, attr, width=device.lanes)
    src = rows.descs["src"]
    is_dense = not src.blocks and src.block_strides[op.axis] == 1
    require(is_dense, f"src is {src}; needs neighbours along axis {op.axis} to lie side by side")
    group = ROWS_PER_TASK if rows.count > ROWS_PER_TASK * device.compute_units else 1
    yield rows.plan("heap", ceil_div(rows.count, group), group)


@implementation("cl:top_k:ref", takes=("s64",), is_generic=True)
def top_k_ref(op: TopK, attr: Attr, device: Device) -> Iterator[Plan]:
    rows = TopKRows.of(op, attr)
    group = min(32, device.max_group)
    yield rows.plan("heap", ceil_div(rows.count, group), group)
