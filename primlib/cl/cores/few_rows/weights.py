"""How the kernels for few rows see the weights: as floats, or as 32-bit words of elements of 4 or 8 bits."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.cores.contraction import Operand
from primlib.cl.device import Device
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.tags import format_tag

WORD_TYPES = ("s4", "u4", "f4_e2m1", "s8", "u8")  # which are loaded in words
FLOAT_TYPES = ("f32", "f16", "bf16")
PANEL_VECTORS = 2  # of a CPU's panel of words

# What each pattern of 4 bits stands for. A kernel that looks its weights up here needs nothing else of their type.
_FP4_MAGNITUDES = 0, 0.5, 1, 1.5, 2, 3, 4, 6
TABLES: dict[str, tuple[float, ...]] = {
    "u4": tuple(range(16)),
    "s4": (*range(8), *range(-8, 0)),
    "f4_e2m1": (*_FP4_MAGNITUDES, *(-magnitude for magnitude in _FP4_MAGNITUDES)),
}
FP4_EXCESS = 12
FP4_BYTES = tuple(int(2 * value) + FP4_EXCESS for value in TABLES["f4_e2m1"])  # what a dot product takes for each


@dataclass(frozen=True)
class StoredWeights:
    """The matrix B. Dot-product instructions take its integers with a fixed signedness, so some have a bit flipped."""

    operand: Operand
    reads_signed_bytes: bool = False  # whether the dot product takes bytes as signed; nibbles are always unsigned

    @property
    def dtype(self) -> str:
        return self.operand.tensors[0].desc.dtype

    @property
    def bits(self) -> int:
        return DTYPES[self.dtype].bits

    @property
    def is_in_words(self) -> bool:
        return self.dtype in WORD_TYPES

    @property
    def is_fp4(self) -> bool:
        return self.dtype == "f4_e2m1"

    @property
    def is_signed(self) -> bool:
        return DTYPES[self.dtype].lowest < 0

    @property
    def terms_in_word(self) -> int:
        """How many neighbours along K a lane loads at once."""
        return 32 // self.bits if self.is_in_words else 1

    @property
    def table(self) -> tuple[float, ...]:
        return TABLES[self.dtype]

    @property
    def unsigned_excess(self) -> int:
        """What flipping its top bit adds to a signed element, which is then read as unsigned."""
        return 2 ** (self.bits - 1) if self.is_signed else 0

    @property
    def excess(self) -> int:
        """How much more than its value a weight is to the dot product, once the `flipped_bits` are flipped."""
        if self.is_fp4:
            return FP4_EXCESS
        is_read_as_signed = self.reads_signed_bytes and self.bits == 8
        return self.unsigned_excess - 128 if is_read_as_signed else self.unsigned_excess

    @property
    def flipped_bits(self) -> str:
        """The bits of a word that change the signedness of its elements to that of the dot product, in C."""
        if self.is_fp4 or not self.excess:
            return "0u"
        return "0x88888888u" if self.bits == 4 else "0x80808080u"

    @property
    def unit(self) -> float:
        """What 1 stands for in the dot product."""
        return 0.5 if self.is_fp4 else 1

    @property
    def sum_factor(self) -> int:
        """What the sum of a run's levels is multiplied by ahead of time. With zero points that differs by column."""
        return 1 if self.operand.zero_points else self.excess


def word_layout(weights: MemoryDesc, device: Device) -> str:
    """The layout in which the device's kernel reads weights (..., K, N) of the WORD_TYPES.

    A CPU has panels of columns, in which each column has a word of neighbours along K, as in "BA32b8a".
    """
    if device.family == "gpu":
        return columns_layout(weights)
    *batch, k, n = range(weights.ndim)
    blocks = (n, PANEL_VECTORS * device.lanes), (k, 32 // DTYPES[weights.dtype].bits)
    return format_tag((*batch, n, k), blocks)


def columns_layout(weights: MemoryDesc) -> str:
    """The layout in which each column is contiguous, as in "ba"."""
    *batch, k, n = range(weights.ndim)
    return format_tag((*batch, n, k), ())
