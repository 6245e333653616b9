"""The plans of the two CPU templates of the rows core. `strips.py` makes the choices that they hold."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from primlib.cl.codegen.emitter import Emitter
from primlib.cl.cores.rows.kernel import RowKernel
from primlib.cl.cores.rows.layout import COLUMN, ROW
from primlib.cl.cores.rows.partition import Partition
from primlib.cl.index import Index, argument, lanes
from primlib.cl.plan import Tensor

FULL_WIDTH = 16  # the floats in the widest vector: a cache line, and two chains of sums on a CPU with 8 lanes
WIDEST_STRIP = 512  # rows
SAVED_TERMS = 2**14  # how many terms a task can save for the map
MAX_UNROLLED_SEGMENTS = 4  # of one vector each
PREFETCH_DISTANCE = 1024  # the elements by which prefetches run ahead of a sequential read
STREAM_DISTANCE = 128  # the same in a blocked layout, whose many streams would evict each other if it were longer


@dataclass(frozen=True)
class StripKernel(RowKernel):
    """What the two CPU kernels share. The variables `row` and `column` count elements."""

    strips: Partition  # of the row axis; in a row-major layout, each strip is one row
    next_task_distance: Index  # how far the next task's elements lie beyond this one's, in the largest tensor
    can_save_terms: bool
    is_aligned: bool  # whether every vector starts at a multiple of its width, and the source should show it
    is_sequential: bool  # whether the problem is large, and the tasks go through its memory in order
    has_large_tasks: bool  # whether a task alone fills a core's cache, so that fetching ahead would evict it
    is_one_vector: bool  # whether the vector axis is one block of a layout, which the source then takes as one vector
    unrolls_blocks: bool  # whether a whole block of columns has code of its own, without a loop

    template: ClassVar[str]

    @property
    def row(self) -> Index:
        return self._vector_at(ROW, self.row_lanes)

    @property
    def column(self) -> Index:
        return self._vector_at(COLUMN, self.column_lanes)

    @property
    def row_sizes(self) -> list[Index]:
        """The launch arguments that describe the row axis."""
        raise NotImplementedError

    @property
    def alignment(self) -> int:
        return self.width if self.is_aligned else 1

    @property
    def saved_vectors(self) -> int:
        return SAVED_TERMS // self.width

    @property
    def map_prefetches(self) -> list[tuple[Tensor, Index]]:
        return self.prefetches(len(self.schedule.passes) + 1)

    def prefetches(self, loop: int) -> list[tuple[Tensor, Index]]:
        """The tensors and offsets to prefetch in a loop over the row. The passes count from 1, and the map follows.

        Only the first loop reads from memory. The later ones work in cache, so they ask for what is needed next.
        """
        if self.width < FULL_WIDTH and not self.is_one_vector:
            return []
        passes = len(self.schedule.passes)
        last_loop = passes + 1 if self.work.per_element else passes
        full_size = [tensor for tensor in self.work.used_tensors if self.is_full_size(tensor)]
        inputs = [tensor for tensor in full_size if not tensor.writes]
        outputs = [tensor for tensor in full_size if tensor.writes and not tensor.streams]

        if self.is_one_vector:  # each block of the layout is a plain stream
            return self._stream_prefetches(loop, inputs, outputs)
        distances: list[tuple[Tensor, Index | int]] = []
        if loop == 2 and not self.has_large_tasks:
            distances += [(tensor, self.next_task_distance) for tensor in inputs]
        if loop == last_loop - 1 and not self.has_large_tasks:
            distances += [(tensor, 0) for tensor in outputs]
        if loop == 1 and self.is_sequential:
            touched = inputs if passes else inputs + outputs
            distances += [(tensor, PREFETCH_DISTANCE) for tensor in touched]
        return [(tensor, self.offsets[tensor.name].at(0) + distance) for tensor, distance in distances]

    def _stream_prefetches(self, loop: int, inputs: list[Tensor], outputs: list[Tensor]) -> list[tuple[Tensor, Index]]:
        """A short way ahead in each stream. A row of a few vectors asks for everything in its first loop."""
        if self.layout.is_column_major:
            touched = inputs + outputs if loop > len(self.schedule.passes) else inputs
        else:
            touched = inputs + outputs if loop == 1 else []
        return [(tensor, self.offsets[tensor.name].at(0) + STREAM_DISTANCE) for tensor in touched]

    def _vector_at(self, start: Index, width: int) -> Index:
        if self.is_aligned:
            start = start // width * width  # the same value, but now the emitter can see that it is aligned
        return start + lanes(width)


@dataclass(frozen=True)
class RowMajorKernel(StripKernel):
    """A task is one row. Vectors lie along it, and their lanes are merged after each pass."""

    template = "cores/rows/row_major.cl.mako"

    @property
    def fixed_columns(self) -> int:
        return self.width if self.is_one_vector else 0

    @property
    def fixed_segments(self) -> int:
        is_short = self.is_one_vector and 1 < self.layout.segments <= MAX_UNROLLED_SEGMENTS
        return self.layout.segments if is_short else 0

    @property
    def row_digit(self) -> tuple[str, Index]:
        return "row", argument("rows", self.layout.rows)

    @property
    def row_sizes(self) -> list[Index]:
        return [argument("rows", self.layout.rows)]

    @property
    def block(self) -> int:
        """How many columns are folded in registers before they join the rest of the row."""
        return 64 * self.width

    @property
    def saved_term(self) -> str | None:
        """The index is rounded up, so that a last vector that overlaps the one before it has a place of its own."""
        if not self.can_save_terms:
            return None
        if self.segment_axes:  # each is one vector
            return "saved_terms[segment]"
        return f"saved_terms[(column + {self.width - 1}) / {self.width}]"

    def lane_numbers(self, io: Emitter) -> str:
        """The C expression of the vector 0, 1, 2 and so on."""
        return f"({io.real(self.width)})({', '.join(map(io.literal, range(self.width)))})"


@dataclass(frozen=True)
class ColumnMajorKernel(StripKernel):
    """A task is a strip of rows, one in each lane. The rows' values are in private arrays, indexed by `vector`."""

    template = "cores/rows/column_major.cl.mako"
    recent_blocks = 16  # how many blocks are merged with each other before they join the rest of the row

    @property
    def row_digit(self) -> tuple[str, Index]:
        return "row_chunk", argument("row_chunks", self.strips.chunks)

    @property
    def row_sizes(self) -> list[Index]:
        return self.strips.arguments("row")

    @property
    def block(self) -> int:
        """How many columns are folded in registers before the next vector of rows has its turn."""
        if self.is_one_vector:
            return 16
        return 8 if self.unrolls_blocks else 4

    @property
    def most_vectors(self) -> int:
        """The length of the private arrays. The last strip takes the rest of the rows, which can add a vector."""
        if self.is_one_vector:
            return 1
        if self.width < FULL_WIDTH:  # narrow vectors are used only for fewer rows than a full one holds
            return FULL_WIDTH // self.width
        return WIDEST_STRIP // self.width + 1

    @property
    def merges_subrows(self) -> bool:
        """Whether this kernel merges subrows itself. After a split, the launch that merges the parts does it."""
        return self.layout.subrows > 1 and not self.split

    @property
    def saved_term(self) -> str | None:
        return "saved_terms[column * vectors + vector]" if self.can_save_terms else None

    def row_value(self, name: str) -> str:
        return f"row_{name}[vector]"
