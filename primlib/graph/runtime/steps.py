"""A program after its layouts are chosen: primitives over places in blocks of memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from primlib.layout import MemoryDesc
from primlib.planning.primitive import PrimitiveDesc


@dataclass(frozen=True, eq=False)
class Block:
    """The bytes of one dense tensor. A "temporary" lies in the arena, and the other kinds keep their values."""

    desc: MemoryDesc
    kind: str = "temporary"  # or "input", "output", "state" or "constant"
    name: str = ""

    @property
    def whole(self) -> Place:
        return Place(self, self.desc, 0)


class Place(NamedTuple):
    block: Block
    desc: MemoryDesc
    offset: int  # bytes


@dataclass(frozen=True)
class Step:
    pd: PrimitiveDesc
    places: dict[str, Place]  # by argument, with the scratchpad
    scope: str = ""
    is_copy: bool = False

    @property
    def outputs(self) -> list[str]:
        return [output.name for output in self.pd.op.outputs]


def lifetimes(steps: Iterable[Step]) -> dict[Block, tuple[int, int]]:
    """The numbers of the first and the last step that use each block."""
    spans: dict[Block, tuple[int, int]] = {}
    for number, step in enumerate(steps):
        for block, _, _ in step.places.values():
            spans[block] = spans[block][0] if block in spans else number, number
    return spans
