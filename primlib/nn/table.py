"""Tables with a row for each layer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Table:
    """Rows under named columns. It prints with numbers aligned to the right."""

    columns: tuple[str, ...]
    rows: tuple[tuple[Any, ...], ...]  # the last holds the totals

    def __str__(self) -> str:
        texts = [self.columns, *(tuple(map(_text, row)) for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*texts)]
        sides = [">" if isinstance(cell, (int, float)) else "<" for cell in self.rows[-1]]
        lines = []
        for row in texts:
            cells = [f"{text:{side}{width}}" for text, side, width in zip(row, sides, widths)]
            lines.append("  ".join(cells).rstrip())
        return "\n".join(lines)


def _text(cell: Any) -> str:
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, float):
        return f"{cell:.3f}"
    if isinstance(cell, tuple):
        return "x".join(map(str, cell))
    return cell
