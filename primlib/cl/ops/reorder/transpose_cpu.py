"""Reorder between layouts that run different ways, on a CPU: tiles turn in registers and leave as whole cache lines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.threads import LINE_BYTES, exceeds_cache, launch_threads, streaming, stretches
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, var
from primlib.cl.ops.reorder.transposition import Transposition, is_copy, moved_epilogue
from primlib.cl.plan import Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.planning.require import require_elements, resolve_layouts
from primlib.primitives.reorder import Reorder
from primlib.runtime.backend import implementation

QUAD = 4  # a tile's length along src: shuffles are cheap within 4 floats, and loads do the rest of the turn
HEIGHT = 16  # its length along dst
SHORT, LONG = 64, 1024  # elements of src's run that a thread crosses before it steps along dst's
PAGE = 4096  # bytes; lines this far apart compete for one set of the first-level cache


class TransposeTile(NamedTuple):
    """Code for the tiles where `test` holds: `length` by `height` elements from `x` and `y` on."""

    test: str
    x: Index
    y: Index
    length: int
    height: int

    @property
    def width(self) -> int:
        """The lanes of a vector along dst."""
        return max(QUAD, 1 << (self.height - 1).bit_length())


@dataclass(frozen=True)
class CpuTranspose:
    """A row is `block` tiles along x, the run of src, in one matrix. Its steps go along y, the run of dst."""

    runs: Transposition
    src: Tensor
    epilogue: Epilogue
    block: int
    is_copy: bool

    @property
    def across(self) -> int:
        return ceil_div(self.runs.lengths[0], QUAD)

    @property
    def blocks(self) -> int:
        return ceil_div(self.across, self.block)

    @property
    def reach(self) -> int:
        """The elements along x in a row."""
        return min(self.block, self.across) * QUAD

    @property
    def steps(self) -> int:
        return ceil_div(self.runs.lengths[1], HEIGHT)

    def tiles(self) -> Iterator[TransposeTile]:
        for down, y, height in stretches("step", self.runs.lengths[1], HEIGHT):
            for along, x, length in stretches("tile", self.runs.lengths[0], QUAD):
                yield TransposeTile(f"{down} && {along}", x, y, length, height)

    def at(self, x: Index, y: Index) -> list[Index]:
        return self.runs.coordinates(x, y, var("matrix"))

    def rows(self, tile: TransposeTile) -> Iterator[tuple[list[Index], list[Bound]]]:
        """The coordinates and bounds of each vector along src."""
        return (
            (self.at(tile.x + lanes(QUAD), tile.y + i), [Bound(lanes(QUAD), tile.length)]) for i in range(tile.height)
        )

    def columns(self, tile: TransposeTile) -> Iterator[tuple[list[Index], list[Bound]]]:
        """The same along dst."""
        down = lanes(tile.width)
        return ((self.at(tile.x + i, tile.y + down), [Bound(down, tile.height)]) for i in range(tile.length))

    def corner(self, tile: TransposeTile) -> list[Bound]:
        """Bounds that hold if no part of the tile lies in a layout's padding."""
        rows = [coordinates for coordinates, _ in self.rows(tile)]
        bounds = [bound for coordinates in rows for bound in self.runs.outside_padding(coordinates)]
        return [bound.at(lane) for bound in bounds for lane in range(tile.length)]

    def ahead(self, tile: TransposeTile) -> list[Index]:
        """The offsets of the lines of src that are needed soon: further along a long row, or at the next step."""
        x, y = (tile.x + SHORT, tile.y) if self.reach > 2 * SHORT else (tile.x, tile.y + HEIGHT)
        offsets = [self.src.at(self.at(x, y + i)) for i in range(tile.height)]
        lines = dict.fromkeys(offset - offset.constant % (self.tiles_per_line * QUAD) for offset in offsets)
        return [] if _is_crowded(self.runs, self.src) else list(lines)

    def next_lines(self, tile: TransposeTile) -> list[Index]:
        """The offsets in dst of a later step's stores, if the rows of dst are long and go through the cache."""
        dst = self.epilogue.output
        is_wanted = self.steps > SHORT // HEIGHT and self.reach <= SHORT and not dst.streams
        return [dst.at(self.at(tile.x + i, tile.y + HEIGHT)) for i in range(tile.length) if is_wanted]

    @property
    def tiles_per_line(self) -> int:
        return LINE_BYTES // (QUAD * DTYPES[self.src.desc.dtype].size)


def _is_crowded(runs: Transposition, src: Tensor) -> bool:
    """Whether the rows of a tile share a set of the cache, where a prefetch would evict the lines in use."""
    return runs.runs[1][-1].stride(src.desc) * DTYPES[src.desc.dtype].size % PAGE == 0


@implementation("cl:reorder:transpose_cpu", takes=("f64",))
def transpose_cpu(op: Reorder, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    require_elements(op)
    descs, runs, src = resolve_layouts(op, attr), Transposition.between(op.src, op.dst), Tensor("src", op.src)
    epilogue = moved_epilogue(descs, attr)
    is_scattered = min(runs.lengths[:2]) > HEIGHT  # such stores suffer sooner than a few streams do
    is_large = exceeds_cache((src, *epilogue.tensors), device, 0.5 if is_scattered else 1)
    height, size = runs.lengths[1], DTYPES[op.dst.dtype].size
    if is_large and (height == HEIGHT // 2 or (height % HEIGHT == 0 and HEIGHT * size >= LINE_BYTES)):
        epilogue = streaming(epilogue)
    for length in (LONG, SHORT) if is_large or _is_crowded(runs, src) else (SHORT, LONG):
        across = ceil_div(runs.lengths[0], QUAD)
        block = ceil_div(ceil_div(across, ceil_div(across, length // QUAD)), QUAD) * QUAD
        plan = CpuTranspose(runs, src, epilogue, block, is_copy(src, epilogue))
        items = runs.lengths[2] * plan.blocks * plan.steps
        launches = launch_threads("ops/reorder/transpose_cpu.cl.mako", plan, (src, *epilogue.tensors), items, device)
        yield Plan(descs, launches, f"{block * QUAD}x{HEIGHT}")
        if across * QUAD <= SHORT:
            return
