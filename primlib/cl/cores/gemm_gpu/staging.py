"""How factors are *staged* for a `MatrixUnit`: they pass through registers on their way to local memory.

There they are converted to the type that the unit multiplies, which serves three purposes. Narrow weights become
16-bit floats, with their zero points and scales applied. Terms that lie apart in memory are gathered into words. And u8
becomes s8 for a unit that multiplies only signed bytes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from primlib.cl.codegen.emitter import is_whole
from primlib.cl.cores.contraction import Operand
from primlib.cl.cores.gemm_gpu.loader import Copy, Loader, plan_loader
from primlib.cl.cores.gemm_gpu.local_tile import WIDEST_BYTES, WORD_BYTES, LocalTile
from primlib.cl.cores.gemm_gpu.matrix_unit import MatrixUnit
from primlib.cl.index import LANE, Index, lanes
from primlib.cl.plan import Tensor
from primlib.dtypes import DTYPES, FOUR_BITS
from primlib.layout import MemoryDesc

MAX_WORDS = 8  # the most words that one work-item stores at once
SIGN_BIAS = 128  # a u8 with its top bit flipped is the s8 that is this much smaller


@dataclass(frozen=True)
class Fetched:
    """A C variable that holds one vector as it lies in global memory, from its load until the next step."""

    name: str
    tensor: Tensor
    source: Operand
    width: int
    is_packed: bool  # whether it holds 4-bit elements two to a byte

    @staticmethod
    def of(name: str, source: Operand, width: int) -> Fetched:
        tensor = source.tensors[0]
        starts_on_a_byte = source.offset.at(0).is_multiple_of(2)
        is_one_vector = width > 1 and is_whole(source.offset, width, source.bounds)
        return Fetched(
            name, tensor, source, width, tensor.desc.dtype in FOUR_BITS and starts_on_a_byte and is_one_vector
        )

    @property
    def as_bytes(self) -> Fetched:
        """The load of a packed vector."""
        tensor = replace(self.tensor, desc=MemoryDesc((self.tensor.desc.nbytes,), "s8" if self.is_signed else "u8"))
        source = replace(self.source, offset=self.source.offset.at(0) // 2 + lanes(self.width // 2))
        return Fetched(self.name, tensor, source, self.width // 2, is_packed=False)

    @property
    def words(self) -> int:
        """How many 32-bit words the variable has, or 0 if it has elements.

        Compilers give each narrow element of a variable a register of its own, so a vector is kept as words.
        For a packed vector, ask `as_bytes`.
        """
        is_broadcast = LANE not in self.source.offset.variables
        return 0 if is_broadcast else self.width * DTYPES[self.tensor.desc.dtype].size // WORD_BYTES

    @property
    def is_one_access(self) -> bool:
        return is_whole(self.source.offset, self.width, self.source.bounds)

    @property
    def is_signed(self) -> bool:
        return self.tensor.desc.dtype.startswith("s")


@dataclass(frozen=True)
class StagedVector:
    """One copy of a loader, with the zero points and scales that apply to it."""

    copy: Copy
    elements: Fetched
    zero_points: Fetched | None
    scales: Fetched | None

    @property
    def loads(self) -> list[Fetched]:
        parts = [part for part in (self.elements, self.zero_points, self.scales) if part]
        return [part.as_bytes if part.is_packed else part for part in parts]


@dataclass(frozen=True)
class StagedOperand:
    """The way of one factor from global memory to the fragments."""

    name: str  # the prefix of its C variables
    side: str  # which of the unit's operands it is: "a" or "b"
    source: Operand
    loader: Loader
    local: LocalTile
    blocks: int  # how many of the unit's blocks lie side by side in a warp's rows
    first_row: Index  # the warp's first row in the tile

    @property
    def dtype(self) -> str:
        """The type that the unit multiplies."""
        return self.local.unit.a_type if self.side == "a" else self.local.unit.b_type

    @property
    def stored_type(self) -> str:
        return self.source.tensors[0].desc.dtype

    @property
    def converted(self) -> Tensor:
        """A tensor in the unit's type, which is what `io` needs to print a conversion."""
        return Tensor(self.name, MemoryDesc((1,), self.dtype))

    @property
    def is_integer(self) -> bool:
        return self.local.unit.element_size == 1

    @property
    def is_dequantized(self) -> bool:
        """Whether the elements go through floats on their way."""
        return not self.is_integer and (self.stored_type != self.dtype or len(self.source.parts) > 1)

    @property
    def bias(self) -> int:
        """How much smaller the bytes that the unit multiplies are than those in memory."""
        return SIGN_BIAS if (self.stored_type, self.dtype) == ("u8", "s8") else 0

    @property
    def is_shifted(self) -> bool:
        """Whether the unit's bytes are off by a constant, because of a bias or a zero point.

        The kernel then also sums the other operand's terms, and adds that total times the constant to each sum.
        """
        return self.is_integer and (self.bias != 0 or self.source.zero_points is not None)

    @property
    def only_zero_point(self) -> tuple[Tensor, Index]:
        """The tensor and the offset of the zero point, of which an integer operand has only one."""
        assert self.source.zero_points
        return self.source.zero_points.tensors[0], Index()

    @property
    def fill(self) -> str:
        """The C value of an element out of bounds: the byte that stands for 0."""
        return "zero_point" if self.is_integer and self.source.zero_points else "0"

    @cached_property
    def vectors(self) -> list[StagedVector]:
        vectors = []
        for number, copy in enumerate(self.loader.copies):
            source, width = copy.source, self.loader.width
            elements = Fetched.of(f"{self.name}_next{number}", source, width)
            zero_points = scales = None
            if source.zero_points and not self.is_integer:
                zero_points = Fetched.of(f"{self.name}_zero_points{number}", source.zero_points, width)
            if source.scales:
                scales = Fetched.of(f"{self.name}_scales{number}", source.scales, width)
            vectors.append(StagedVector(copy, elements, zero_points, scales))
        return vectors

    @property
    def word_groups(self) -> list[list[StagedVector]]:
        """For an operand that runs along its rows, the vectors whose lanes make up the same words."""
        count = self.local.word_terms
        return [self.vectors[first : first + count] for first in range(0, len(self.vectors), count)]

    def reads(self, block: int, part: int) -> list[tuple[str, Index]]:
        """The reads of local memory that make up one fragment."""
        unit = self.local.unit
        block_rows = unit.m if self.side == "a" else unit.n
        return self.local.reads(self.side, self.first_row + block * block_rows, part * unit.depth)


def plan_staging(
    unit: MatrixUnit, source: Operand, axis: str, size: tuple[int, int], tile: tuple[int, int], threads: int
) -> tuple[Loader, LocalTile]:
    """The copies of one tile and its layout in local memory. The arguments are those of `plan_loader`."""
    loader = plan_loader(source, axis, size, tile, threads, WIDEST_BYTES // unit.element_size)
    if not loader.along_k:
        widest = min(MAX_WORDS, WIDEST_BYTES // unit.element_size)
        loader = plan_loader(source, axis, size, tile, threads, widest, run=WORD_BYTES // unit.element_size)
    return loader, LocalTile(unit, *tile, loader.along_k)
