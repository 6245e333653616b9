"""Prints vectors that are made from the lanes of others. A CPU's compiler turns them into shuffle instructions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

Lane = tuple[str, int | None]  # a vector's name and one of its lanes, or a scalar and None


def swizzle(kind: str, picks: Iterable[Lane]) -> str:
    """A vector literal of the C type `kind`, such as `(float2)(a.s0, b.s3)`."""
    components = [name if lane is None else f"{name}.s{lane:x}" for name, lane in picks]
    return f"({kind})({', '.join(components)})"


def interleaved(pair: Sequence[str], starts: Iterable[int], unit: int) -> list[tuple[str, int]]:
    """The lanes of one round of a transpose: from each start, two lanes of each vector, `unit` lanes at a time.

    For the pair (a, b) and the start 4, a unit of 1 gives a4 b4 a5 b5, and a unit of 2 gives a4 a5 b4 b5.
    """
    picks = []
    for start in starts:
        for first in range(start, start + 2, unit):
            for name in pair:
                picks += [(name, lane) for lane in range(first, first + unit)]
    return picks


def concatenated(pair: Sequence[str], width: int) -> list[tuple[str, int]]:
    """All the lanes of one vector of `width`, and then those of the other."""
    return [(name, lane) for name in pair for lane in range(width)]


def interleave(kind: str, pair: Sequence[str], starts: Iterable[int], unit: int) -> str:
    """A vector literal of the `interleaved` lanes."""
    return swizzle(kind, interleaved(pair, starts, unit))


def declare_shuffle(kind: str, name: str, width: int, picks: Sequence[tuple[str, int]]) -> str:
    """Statements that declare `name` as a vector of lanes from two others, which have `width` lanes each.

    LLVM keeps a chain of its built-in shuffles as it is, but would flatten a chain of swizzles into slower code.
    """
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
