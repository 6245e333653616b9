"""Plans for sparse matmul. No decision depends on the number of entries, so a new number compiles nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.cores.threads.threads import SHARES_PER_CORE, Stretch, stretches
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, power_of_two_from, var
from primlib.cl.ops.sparse_matmul.lines import SparseLines
from primlib.cl.ops.sparse_matmul.sorting import sorted_by_line
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require, resolve_layouts
from primlib.primitives.sparse_matmul import SparseMatmul
from primlib.runtime.scratch import align

ACCUMULATORS = 8  # vectors; so many independent sums hide the latency of a multiply-add
PANEL_FLOATS = 128 * 1024  # what stays in a second-level cache
MAX_PACKED = 8 * PANEL_FLOATS  # for each thread
MIN_PANEL = 32  # floats; a narrower panel spends its time on the indices
MANY_LINES = 128  # with fewer, a row of the dense factor is used too seldom to repay packing
TEAM = 32  # work-items
GROUP = 128


@dataclass(frozen=True)
class SparseWalk:
    """The decisions for generic.cl.mako."""

    lines: SparseLines
    walk: Walk


@dataclass(frozen=True)
class SparseTeams:
    """The decisions for teams_gpu.cl.mako. Where a line is too short for a team, the members share its entries."""

    lines: SparseLines
    width: int  # the elements of one work-item
    across: int  # the members that lie side by side along a line
    sharers: int  # the members that take turns with the entries, for the same elements
    group: int

    @property
    def pieces(self) -> int:
        """The teams of one line."""
        return ceil_div(self.lines.length, self.across * self.width)


@dataclass(frozen=True)
class SparsePanels:
    """The decisions for panel_cpu.cl.mako. A *panel* is a few vectors of each place of the dense factor.

    The entries pick places at random, so a panel is narrow enough to stay in cache. Each thread packs its panel into
    scratch, because rows that lie a power of 2 apart would share a few of the cache's sets.
    """

    lines: SparseLines
    width: int  # of a vector
    vectors: int  # in a panel
    packed: Tensor | None = None
    ahead: int = 16  # the places by which packing prefetches

    @property
    def sets(self) -> int:
        return min(4, ACCUMULATORS // self.vectors)

    @property
    def panel_count(self) -> int:
        return ceil_div(self.lines.length, self.vectors * self.width)

    @property
    def panels(self) -> list[Stretch]:
        return list(stretches("panel", self.lines.length, self.vectors * self.width))

    def vectors_of(self, panel: Stretch) -> list[tuple[Index, list[Bound]]]:
        """The position of each vector along the line, and the bounds of its lanes."""
        vectors = []
        for start in range(0, panel.size, self.width):
            bounds = [Bound(lanes(self.width), panel.size - start)] if start + self.width > panel.size else []
            vectors.append((panel.start + start + lanes(self.width), bounds))
        return vectors

    def packed_at(self, vector: int) -> Index:
        """The offset of a vector of the kernel's `place`, in its thread's panel."""
        assert self.packed
        return self.packed.at([var("thread"), var("place"), vector * self.width + lanes(self.width)])


@dataclass(frozen=True)
class SparseDots:
    """The decisions for dot_cpu.cl.mako."""

    lines: SparseLines
    width = 8  # the entries of one step; 16 were slower, even with AVX-512
    ahead = 512  # the entries by which it prefetches

    @property
    def coordinates(self) -> list[Index]:
        """Those of the only element of the kernel's `line`."""
        return self.lines.oriented([var("line"), Index()])

    def dense_at(self, place: str) -> Index:
        """The offset of the dense factor's element at the variable `place`."""
        return self.lines.dense_at(var(place), Index())


def _sorted_lines(op: SparseMatmul, attr: Attr, device: Device) -> tuple[Descs, SparseLines, tuple[Launch, ...]]:
    descs = resolve_layouts(op, attr)
    return descs, *sorted_by_line(op, descs, SparseLines.of(op, attr, descs), device)


def _require_matrices(op: SparseMatmul) -> None:
    """Decline an empty dst or dense factor. The list of entries may be empty."""
    for name in op.dense, "dst":
        require(op.descs[name].size, f"{name} has dims {op.descs[name].dims}; needs at least one element")


@implementation("cl:sparse_matmul:dot_cpu")
def dot_cpu(op: SparseMatmul, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    _require_matrices(op)
    descs, lines, launches = _sorted_lines(op, attr, device)
    require(lines.length == 1, f"{op.dense} has dims {op.descs[op.dense].dims}; needs a single vector")
    require(lines.place_count < 2**31, f"{op.dense} has {lines.place_count} elements; needs fewer than 2^31")
    threads = min(lines.count, SHARES_PER_CORE * device.compute_units)
    yield Plan(descs, (*launches, lines.launch("dot_cpu", SparseDots(lines), threads, 1)))


@implementation("cl:sparse_matmul:panel_cpu")
def panel_cpu(op: SparseMatmul, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    _require_matrices(op)
    descs, lines, launches = _sorted_lines(op, attr, device)
    width = min(device.lanes, power_of_two_from(lines.length))
    widest = max(MIN_PANEL, PANEL_FLOATS // power_of_two_from(lines.place_count))
    panels = SparsePanels(lines, width, min(ACCUMULATORS, widest // width, ceil_div(lines.length, width)))
    threads = SHARES_PER_CORE * device.compute_units

    panel_width = panels.vectors * width
    layout = MemoryDesc(lines.oriented([lines.place_count, panel_width]), "f32", "ba" if lines.is_transposed else "ab")
    fits_cache = lines.place_count * panel_width <= MAX_PACKED
    if lines.count >= MANY_LINES and fits_cache and lines.dense.desc != layout:
        threads = device.compute_units
        desc = MemoryDesc((threads, lines.place_count, panel_width)).with_varying([1])
        start = max((launch.scratch_size for launch in launches), default=0)
        panels = replace(panels, packed=Tensor("packed", desc, writes=True, scratch=align(start)))

    shares = min(lines.count, threads // math.gcd(threads, panels.panel_count))
    items = panels.panel_count * shares
    product = lines.launch("panel_cpu", panels, min(threads, items), 1, shares=shares, items=items)
    if panels.packed:
        product = replace(product, tensors=(*product.tensors, panels.packed))
    yield Plan(descs, (*launches, product), f"{panels.vectors}x{width}")


@implementation("cl:sparse_matmul:teams_gpu")
def teams_gpu(op: SparseMatmul, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    _require_matrices(op)
    require(device.max_group >= GROUP, f"a work-group has at most {device.max_group} work-items; needs {GROUP}")
    descs, lines, launches = _sorted_lines(op, attr, device)
    width = math.gcd(4, lines.length)
    across = min(TEAM, power_of_two_from(lines.length // width))
    teams = SparseTeams(lines, width, across, TEAM // across, GROUP)
    groups = ceil_div(lines.count * teams.pieces * TEAM, GROUP)
    yield Plan(descs, (*launches, lines.launch("teams_gpu", teams, groups, GROUP)), f"{across}x{width}")


@implementation("cl:sparse_matmul:ref", is_generic=True)
def sparse_ref(op: SparseMatmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs, lines, launches = _sorted_lines(op, attr, device)
    if not op.dst.size:
        yield Plan(descs, ())
        return
    walk = Walk.over(descs["dst"])
    group = min(GROUP, device.max_group)
    groups = ceil_div(walk.items, group)
    product = lines.launch("generic", SparseWalk(lines, walk), groups, group, items=walk.items)
    yield Plan(descs, (*launches, product))
