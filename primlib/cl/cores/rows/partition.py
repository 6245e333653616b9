"""Dividing an axis into chunks, and a row into parts."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.cores.rows.layout import RowLayout
from primlib.cl.index import Index, argument, ceil_div


@dataclass(frozen=True)
class Partition:
    """An axis of `size` in `chunks` chunks. Each has `chunk_size`, except that the last takes whatever is left."""

    size: int
    chunk_size: int
    chunks: int
    launch_arguments = ("size", "chunk_size", "chunks")  # see `outline`

    @staticmethod
    def of(size: int, most_chunks: int, vector: int = 1) -> Partition:
        """Even chunks that start on multiples of `vector`. A rest shorter than a vector joins the last chunk.

        With vectors of 16, a size of 100 in at most four chunks falls into three, of 32, 32 and 36.
        """
        chunk_size = max(1, ceil_div(size, most_chunks * vector)) * vector
        return Partition(size, chunk_size, max(0, size - vector) // chunk_size + 1)

    def arguments(self, axis: str) -> list[Index]:
        """The launch arguments that `chunk_range` in common.cl.mako reads for the axis of this name."""
        return [
            argument(f"{axis}s", self.size),
            argument(f"{axis}_chunk_size", self.chunk_size),
            argument(f"{axis}_chunks", self.chunks),
        ]


@dataclass(frozen=True)
class RowSplit:
    """The parts of a row. A part is some whole segments or, if there are too few of those, a chunk of one segment."""

    segments: Partition
    columns: Partition

    @staticmethod
    def of(layout: RowLayout, parts: int, vector: int) -> RowSplit:
        """A split into about that many parts, for a kernel that takes `vector` columns at a time."""
        chunks_per_segment = ceil_div(parts, layout.segments)
        return RowSplit(Partition.of(layout.segments, parts), Partition.of(layout.columns, chunks_per_segment, vector))

    @property
    def parts(self) -> int:
        return self.segments.chunks * self.columns.chunks
