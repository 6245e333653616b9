"""The transpose of an 8x8 square in registers, as the three rounds of shuffles that x86 has."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.cl.codegen.swizzle import declare_shuffle, interleaved

LOW_LANES = (0, 4)  # where the low pair of lanes starts, in each half of a vector
HIGH_LANES = (2, 6)


def transpose_statements(kind: str) -> Iterator[str]:
    """C statements that transpose `square`, an array of 8 vectors of the type `kind`."""
    for row in range(8):
        yield f"const {kind} row{row} = square[{row}];"
    # Each half of a vector gets 2 elements of 2 columns, and then 4 elements of 1 column.
    yield from _interleave(kind, "pairs", [(f"row{i}", f"row{i + 1}") for i in (0, 2, 4, 6)], 1)
    yield from _interleave(kind, "quads", [(f"pairs{i}", f"pairs{i + 2}") for i in (0, 1, 4, 5)], 2)
    for column in range(8):
        half, quad = divmod(column, 4)
        half_lanes = range(4 * half, 4 * half + 4)
        upper_rows = [(f"quads{quad}", lane) for lane in half_lanes]
        lower_rows = [(f"quads{quad + 4}", lane) for lane in half_lanes]
        yield declare_shuffle(kind, f"column{column}", 8, upper_rows + lower_rows)
        yield f"square[{column}] = column{column};"


def _interleave(kind: str, name: str, pairs: list[tuple[str, str]], unit: int) -> Iterator[str]:
    """Two vectors from each pair, in which the pair takes turns of `unit` lanes."""
    for number, pair in enumerate(pairs):
        yield declare_shuffle(kind, f"{name}{2 * number}", 8, interleaved(pair, LOW_LANES, unit))
        yield declare_shuffle(kind, f"{name}{2 * number + 1}", 8, interleaved(pair, HIGH_LANES, unit))
