"""Vectors made from the lanes of others, which a CPU's compiler turns into shuffles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

Lane = tuple[str, int | None]  # a vector's name and one of its lanes, or a scalar and None


def swizzle(kind: str, picks: Iterable[Lane]) -> str:
    return f"({kind})({', '.join(name if lane is None else f'{name}.s{lane:x}' for name, lane in picks)})"


def interleave(kind: str, pair: Sequence[str], starts: Iterable[int], unit: int) -> str:
    return swizzle(kind, interleaved(pair, starts, unit))


def interleaved(pair: Sequence[str], starts: Iterable[int], unit: int) -> list[tuple[str, int]]:
    """From each start, two lanes of both vectors, which take turns of `unit` lanes."""
    turns = [(name, first + i) for first in range(0, 2, unit) for name in pair for i in range(unit)]
    return [(name, start + lane) for start in starts for name, lane in turns]


def declare_shuffle(kind: str, name: str, width: int, picks: Sequence[tuple[str, int]]) -> str:
    """A vector from two others of `width` lanes. LLVM keeps a chain of these, but would flatten one of swizzles."""
    pair = list(dict.fromkeys(source for source, _ in picks))
    places = ", ".join(str(pair.index(source) * width + lane) for source, lane in picks)
    lines = [
        "#if defined(__x86_64__) || defined(__aarch64__)",
        f"const {kind} {name} = __builtin_shufflevector({', '.join(pair)}, {places});",
        "#else",
        f"const {kind} {name} = {swizzle(kind, picks)};",
        "#endif",
    ]
    return "\n".join(lines)
