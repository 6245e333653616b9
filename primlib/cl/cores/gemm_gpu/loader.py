"""How a work-group shares out the copy of one operand's tile from global memory."""

from __future__ import annotations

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
    axis: str  # what the operand's rows are: "m" or "n"
    tensor: Tensor | None
    rows: int
    along_k: bool  # whether neighbouring work-items, and a vector's lanes, run along k or along the rows
    width: int
    across: int  # work-items side by side in that direction
    copies: tuple[Copy, ...]
    # Rows past the matrix's edge repeat its last one, so the main loop needs no test. Their results are not stored.
    clamped: dict[str, tuple[Index, Index]]


def plan_loader(
    operand: Operand, axis: str, size: tuple[int, int], tile: tuple[int, int], threads: int, widest: int
) -> Loader:
    """`size` and `tile` are (rows, k), of the matrix and of one step. No vector has more than `widest` elements."""
    rows, depth = tile
    widest = min(widest, rows * depth // threads)
    along_k = pitch(operand.offset, "k", size[1]) < pitch(operand.offset, axis, size[0])
    width = _vector_width(operand, "k" if along_k else axis, size[along_k], widest)
    across = min(tile[along_k] // width, 8 if along_k else 64, threads)
    thread, copies, clamped = var("thread", threads), [], {}
    for line in range(0, tile[not along_k], threads // across):
        for start in range(0, tile[along_k], across * width):
            fast, slow = thread % across * width + start, thread // across + line
            row, k = (slow, fast) if along_k else (fast, slow)
            source_row, source_k = var(f"tile_{axis}") * rows + row, var("next") * depth + k
            if size[0] % rows:
                name, unit = f"{axis}_{line if along_k else start}", 1 if along_k else width
                clamped[name] = source_row // unit, (var(f"{axis}_size") // unit) - 1
                source_row = var(name) * unit
            lane_row, lane_k = (Index(), lanes(width)) if along_k else (lanes(width), Index())
            part = operand.substitute(**{axis: source_row + lane_row, "k": source_k + lane_k})
            tail = (Bound(source_k, "k_size"),) if size[1] % depth else ()
            copies.append(Copy(part.within(*tail), row, k))
    return Loader(axis, operand.tensor, rows, along_k, width, across, tuple(copies), clamped)


def _vector_width(operand: Operand, name: str, size: int, width: int) -> int:
    """The widest vector along a variable that is contiguous, aligned, and wholly in or out of bounds."""
    while width > 1:
        part = operand.substitute(**{name: var(name) * width + lanes(width)})
        if size % width == 0 and is_whole(part.offset, width, part.bounds) and part.offset.at(0).is_multiple_of(width):
            break
        width //= 2
    return width
