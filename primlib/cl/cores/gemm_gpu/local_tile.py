"""A tile of factors in local memory, from which a matrix unit's fragments are read."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.codegen.printer import vector
from primlib.cl.cores.gemm_gpu.matrix_unit import MatrixUnit
from primlib.cl.index import Index

WORD_BYTES = 4
WIDEST_BYTES = 16  # of one access
ROW_SKEW = 4  # words after each line of a tile that runs along its rows


@dataclass(frozen=True)
class LocalTile:
    """`rows` rows of `depth` terms, stored in lines that run the way the factor lies in global memory.

    A line that runs along k is one row. A line that runs along the rows has one word of each row, and a word holds
    neighbouring terms, as every unit wants them. Lines are padded, so that a warp's reads fall into different banks.
    """

    unit: MatrixUnit
    rows: int
    depth: int
    along_k: bool

    @property
    def word_terms(self) -> int:
        return WORD_BYTES // self.unit.element_size

    @property
    def pitch(self) -> int:
        """How many elements lie from the start of one line to the next."""
        if not self.along_k:
            return (self.rows + ROW_SKEW) * self.word_terms
        span = self.unit.row_span // self.unit.element_size
        odd_count = self.depth // span | 1
        return odd_count * span

    @property
    def size(self) -> int:
        """How many elements the tile takes."""
        lines = self.rows if self.along_k else self.depth // self.word_terms
        return lines * self.pitch

    def place(self, row: Index, k: Index) -> Index:
        """An element's offset."""
        if self.along_k:
            return row * self.pitch + k
        return k // self.word_terms * self.pitch + row * self.word_terms + k % self.word_terms

    def reads(self, operand: str, first_row: Index, first_k: Index | int) -> list[tuple[str, Index]]:
        """The C type and the offset of each read that makes up `member`'s fragment of the operand "a" or "b"."""
        fragment = self.unit.fragment(operand)
        nbytes = min(fragment.run_bytes, WIDEST_BYTES if self.along_k else WORD_BYTES)
        c_type = vector(fragment.register, nbytes // fragment.register_bytes)
        reads = []
        for row, first_byte in fragment.runs:
            for byte in range(0, fragment.run_bytes, nbytes):
                k = (first_byte + byte) // self.unit.element_size
                reads.append((c_type, self.place(first_row + row, k + first_k)))
        return reads
