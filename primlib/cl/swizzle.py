"""Vectors made from the lanes of others, which a CPU's compiler turns into shuffles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

Lane = tuple[str, int | None]  # a vector's name and one of its lanes, or a scalar and None


def swizzle(kind: str, picks: Iterable[Lane]) -> str:
    return f"({kind})({', '.join(name if lane is None else f'{name}.s{lane:x}' for name, lane in picks)})"


def interleave(kind: str, pair: Sequence[str], starts: Iterable[int], unit: int) -> str:
    """From each start, two lanes of both vectors, which take turns of `unit` lanes."""
    turns = [(name, first + i) for first in range(0, 2, unit) for name in pair for i in range(unit)]
    return swizzle(kind, ((name, start + lane) for start in starts for name, lane in turns))
