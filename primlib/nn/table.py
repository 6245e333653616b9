"""Tables with a row for each layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Table:
    columns: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]  # the last holds the totals

    def __str__(self) -> str:
        cells = [self.columns, *([_text(cell) for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells)]
        sides = [">" if isinstance(cell, (int, float)) else "<" for cell in self.rows[-1]]
        lines = ("  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths)) for row in cells)
        return "\n".join(line.rstrip() for line in lines)


def _text(cell: Any) -> str:
    if isinstance(cell, (int, float)):
        return f"{cell:,}" if isinstance(cell, int) else f"{cell:.3f}"
    return "x".join(map(str, cell)) if isinstance(cell, tuple) else cell
