"""A counting sort of the entries by their line. It keeps the order within a line, so results repeat bit for bit.

The entries are cut into *parts*, one for each work-item. Four launches, which share one source, each run a phase:

0. Each part counts its entries in each line.
1. Each line adds up its counts, and leaves in each part's count the entries of the parts before it.
2. One work-item adds up the lines' totals, which gives `starts`.
3. Each part copies its entries to their slots.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.sparse_matmul.lines import SparseLines, list_tensor
from primlib.cl.plan import Launch, Tensor
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.sparse_matmul import SparseMatmul

GPU_GROUP = 64
MIN_PART = 256  # entries


@dataclass(frozen=True)
class EntrySort:
    """The decisions for sorting.cl.mako."""

    has_pointers: bool
    line: str  # "row" or "column"
    place: str  # the other one


def sorted_by_line(
    op: SparseMatmul, descs: Descs, lines: SparseLines, device: Device
) -> tuple[SparseLines, tuple[Launch, ...]]:
    """The lines with their entries in order, and the launches that it takes to put them so."""
    if op.encoding == "csr" and op.sparse == "src":
        return lines, ()
    group = 1 if device.family == "cpu" else min(GPU_GROUP, device.max_group)
    work_items = device.compute_units * group
    parts = max(1, min(work_items, op.entries // max(lines.count, MIN_PART)))  # so the counts never outgrow the entries

    starts = _list_in_scratch("starts", lines.count + 1, "s32", 0)
    places = _list_in_scratch("places", op.entries, "s32", starts.scratch_end)
    values = _list_in_scratch("values", op.entries, lines.values.desc.dtype, places.scratch_end)
    counts = _list_in_scratch("counts", parts * lines.count, "s32", values.scratch_end)
    given = [list_tensor(name, descs, name) for name in ("rows", "columns")]
    given.append(list_tensor("unsorted", descs, op.sparse))
    tensors = (*given, *(replace(tensor, writes=True) for tensor in (starts, places, values, counts)))

    plan = EntrySort(op.encoding == "csr", *lines.oriented(["row", "column"]))
    height, width = op.shape
    scalars = {"entries": op.entries, "parts": parts, "row_count": height, "column_count": width}
    launches = []
    for phase, items in enumerate([parts, min(lines.count, work_items), 1, parts]):
        grid = (ceil_div(items, group),)
        template = "ops/sparse_matmul/sorting.cl.mako"
        launches.append(Launch(template, plan, tensors, grid, (group,), {"phase": phase, **scalars}))
    return replace(lines, starts=starts, places=places, values=values), tuple(launches)


def _list_in_scratch(name: str, length: int, dtype: str, start: int) -> Tensor:
    return Tensor(name, MemoryDesc((length,), dtype).with_varying([0]), scratch=start)
