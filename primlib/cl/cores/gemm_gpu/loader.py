"""How a work-group shares out the copy of one operand's tile from global memory."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from primlib.cl.codegen.emitter import is_whole
from primlib.cl.cores.contraction import Operand, pitch
from primlib.cl.index import Bound, Index, lanes, var
from primlib.cl.plan import Tensor


@dataclass(frozen=True)
class Copy:
    """One vector that each work-item moves for step `next`: where it comes from, and its place in the tile."""

    source: Operand
    row: Index
    k: Index


@dataclass(frozen=True)
class Loader:
    """All the copies of one operand's tile, for one step."""

    axis: str  # what the operand's rows are: "m" or "n"
    tensor: Tensor | None
    rows: int  # in the tile
    along_k: bool  # whether neighbouring work-items, and a vector's lanes, run along k or along the rows
    width: int  # elements in one vector
    across: int  # how many work-items lie side by side in that direction
    copies: tuple[Copy, ...]
    # Rows past the matrix's edge repeat its last one, so the main loop needs no test. Their results are not stored.
    # Each entry is a C variable that holds the lesser of a row and the last one.
    clamped: dict[str, tuple[Index, Index]]


def plan_loader(
    operand: Operand, axis: str, size: tuple[int, int], tile: tuple[int, int], threads: int, widest: int, run: int = 1
) -> Loader:
    """`size` and `tile` are (rows, k), of the matrix and of one step. No vector has more than `widest` elements.

    Each work-item takes the same place in `run` neighbouring lines, with copies that follow one another.
    """
    all_rows, all_terms = size
    rows, depth = tile
    widest = min(widest, rows * depth // (threads * run))

    # The copies follow the direction in which the operand is closer to contiguous. A *line* runs that way.
    along_k = pitch(operand.offset, "k", all_terms) < pitch(operand.offset, axis, all_rows)
    if along_k:
        lines, line_length = rows, depth
        width = _vector_width(operand, "k", all_terms, min(widest, depth))
        across = min(depth // width, 8, threads)
        row_lanes, k_lanes = Index(), lanes(width)
    else:
        lines, line_length = depth, rows
        width = _vector_width(operand, axis, all_rows, min(widest, rows))
        across = min(rows // width, 64, threads)
        row_lanes, k_lanes = lanes(width), Index()

    across = max(across, threads * run // lines)  # or there would be more work-items down the tile than it has lines
    assert across * width <= line_length, "the tile has fewer elements than the work-items need"

    thread = var("thread", threads)
    copies = []
    clamped = {}
    for first_line in range(0, lines, threads // across * run):
        for start, in_run in itertools.product(range(0, line_length, across * width), range(run)):
            line = thread // across * run + first_line + in_run
            position = thread % across * width + start
            row, k = (line, position) if along_k else (position, line)
            source_row = var(f"tile_{axis}") * rows + row
            source_k = var("next") * depth + k
            if all_rows % rows:
                name = f"{axis}_{first_line if along_k else start}"
                unit = 1 if along_k else width  # a vector along the rows is clamped as a whole
                clamped[name] = source_row // unit, (var(f"{axis}_size") // unit) - 1
                source_row = var(name) * unit
            source = operand.substitute(**{axis: source_row + row_lanes, "k": source_k + k_lanes})
            if all_terms % depth:
                source = source.within(Bound(source_k, "k_size"))
            copies.append(Copy(source, row, k))
    return Loader(axis, operand.tensor, rows, along_k, width, across, tuple(copies), clamped)


def _vector_width(operand: Operand, name: str, size: int, width: int) -> int:
    """The widest vector along the variable `name` that is contiguous, aligned, and wholly in or out of bounds."""
    while width > 1:
        vector = operand.substitute(**{name: var(name) * width + lanes(width)})
        is_aligned = vector.offset.at(0).is_multiple_of(width)
        if size % width == 0 and is_aligned and is_whole(vector.offset, width, vector.bounds):
            break
        width //= 2
    return width
