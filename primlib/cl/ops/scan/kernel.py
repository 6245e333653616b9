"""The plan that the templates of the cumulative sum see."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.cl.codegen.emitter import Bounds, Emitter
from primlib.cl.index import Bound, Index, lanes, var
from primlib.cl.plan import Tensor

TILES_PER_BLOCK = 256  # a block is summed from 0 and then joins the rest, which keeps a long sum's rounding error down
_UNSIGNED = {"s32": "uint", "s64": "ulong"}  # in C, only these wrap around


@dataclass(frozen=True)
class ScanKernel:
    """One launch. The offsets are in terms of the template's `row` and `step`, and of the lane."""

    src_offset: Index
    dst_offset: Index
    sum_type: str  # the dtype in which the sums are kept
    exclusive: bool
    reverse: bool
    width: int  # the elements in a vector
    is_along: bool = False  # whether a vector lies along a row, rather than across neighbouring rows
    team: int = 1  # the work-items that share a row
    dst: Tensor | None = None  # None in the launch that stores only each part's total
    totals: Tensor | None = None  # those of the parts; None if rows are never split

    @property
    def stores_totals(self) -> bool:
        return self.dst is None

    @property
    def template(self) -> str:
        return "ops/scan/along.cl.mako" if self.is_along else "ops/scan/across.cl.mako"

    @property
    def tile(self) -> int:
        """The steps that are taken at once."""
        return self.team * self.width if self.is_along else 1

    @property
    def block(self) -> int:
        return TILES_PER_BLOCK * self.tile

    @property
    def row_lanes(self) -> int:
        """How many rows one vector spans."""
        return 1 if self.is_along else self.width

    @property
    def last_lane(self) -> int:
        """In a vector along a row, the lane of the last step."""
        return 0 if self.reverse else self.width - 1

    @property
    def before_end(self) -> Bounds:
        """The bound that holds for the lanes of a vector along a row whose steps belong to the part."""
        return (Bound(var("step") + lane_steps(self.width, self.reverse), "end"),)

    def total_offset(self, part: str) -> Index:
        """Where the total of the current rows lies for the part that this C variable names."""
        return (var(part) * var("rows") + var("row")) * self.row_lanes + lanes(self.row_lanes)

    def doublings(self) -> Iterator[int]:
        """The shifts that give the running sums within a vector: 1, 2, 4 and 8 for 16 lanes."""
        return (2**power for power in range(self.width.bit_length() - 1))

    def sums(self, io: Emitter, width: int) -> str:
        """The C type of `width` sums."""
        return io.vector(_UNSIGNED[self.sum_type], width) if self.sum_type in _UNSIGNED else io.real(width)

    def shifted(self, io: Emitter, vector: str, steps: int) -> str:
        """The C expression in which each lane has what `vector` has that many steps earlier, or else 0."""
        zeros = ["0"] * steps
        parts = io.components(vector, self.width)
        moved = [*parts[steps:], *zeros] if self.reverse else [*zeros, *parts[:-steps]]
        return io.vector_of(self.sums(io, self.width), moved)

    def load(self, io: Emitter, tensor: Tensor, offset: Index, width: int, bounds: Bounds = ()) -> str:
        """The C expression of elements as sums, with 0 for those out of bounds."""
        if self.sum_type not in _UNSIGNED:
            return io.load(tensor, offset, width, bounds)
        return f"convert_{self.sums(io, width)}({io.read(tensor, offset, width, bounds)})"

    def store(self, io: Emitter, tensor: Tensor, offset: Index, value: str, width: int, bounds: Bounds = ()) -> str:
        """The C statement that stores sums."""
        if self.sum_type not in _UNSIGNED:
            return io.store(tensor, offset, value, width, bounds)
        return io.write(tensor, offset, f"as_{io.storage(tensor, width)}({value})", width, bounds)


def lane_steps(width: int, reverse: bool) -> Index:
    """How many steps each lane of a vector along a row lies past the vector's first step."""
    return width - 1 - lanes(width) if reverse else lanes(width)
