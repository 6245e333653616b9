"""NVIDIA's matrix units (tensor cores), as far as a planner needs to know them.

One `mma` instruction is issued by a whole warp. It multiplies 16 rows of A by 8 columns of B, over 32 bytes of k, and
adds the result to a 16 x 8 block of accumulators. Every operand is spread over the registers of the warp's 32 members:

- Factors come in blocks of 8 rows by 16 bytes. Member `m` holds the 32-bit word `m % 4` of row `m / 4`.
- A *fragment* is four such blocks in a `uint4`: 16 rows by 32 bytes. It is the A operand of one instruction, or the B
  operands of two.
- Member `m` holds four accumulators: columns `2 * (m % 4)` and the next, of row `m / 4` and of the row 8 below it.
"""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.cores.gemm_gpu.matrix_unit import find_matrix_unit
from primlib.cl.cores.gemm_gpu.tiles import WARP
from primlib.cl.device import Device
from primlib.cl.index import Index, var
from primlib.planning.require import require

MEMBER = var("member", WARP)  # a work-item's number in its warp
CHUNK_BYTES = 16  # one row of a block, and the widest copy
FRAGMENT_ROWS = 16

_ELEMENT_SIZES = {"tf32": 4, "f16": 2, "bf16": 2, "s8": 1, "u8": 1}


def has_tensor_cores(device: Device) -> bool:
    """Whether the device's matrix unit is NVIDIA's, or imitates it."""
    unit = find_matrix_unit(device, "f16")
    return unit is not None and unit.kind == "mma"


@dataclass(frozen=True)
class TensorCore:
    """The instruction for one pair of factor types."""

    a_type: str
    b_type: str
    native: bool  # true for PTX, and false for the portable C that imitates it on a CPU

    @staticmethod
    def of(device: Device, a_type: str, b_type: str) -> TensorCore:
        """Declines unless the instruction passes its self-check on the device."""
        wrong_device = f"the device is {device.name}; needs NVIDIA's compute capability 8.0 or later"
        require(has_tensor_cores(device), wrong_device)
        unit = TensorCore(a_type, b_type, native=not device.is_cpu)
        reason = device.why_unsupported("mma:s8" if unit.is_integer else f"mma:{a_type}")
        require(not reason, reason)
        return unit

    @property
    def element_size(self) -> int:
        return _ELEMENT_SIZES[self.a_type]

    @property
    def chunk(self) -> int:
        """How many elements one row of a block has."""
        return CHUNK_BYTES // self.element_size

    @property
    def depth(self) -> int:
        """How many terms one instruction sums."""
        return 2 * self.chunk

    @property
    def is_integer(self) -> bool:
        return self.element_size == 1

    @property
    def accumulator(self) -> str:
        """The C type of one accumulator."""
        return "int" if self.is_integer else "float"

    @property
    def instruction(self) -> str:
        sums = "s32" if self.is_integer else "f32"
        return f"mma.sync.aligned.m16n8k{self.depth}.row.col.{sums}.{self.a_type}.{self.b_type}.{sums}"

    @property
    def register(self) -> str:
        """The letter by which inline PTX asks for an accumulator's register."""
        return "r" if self.is_integer else "f"

    def block_origin(self, operand: str, block: Index) -> tuple[Index, Index]:
        """The row and the k at which one of a fragment's four blocks starts, for operand "a" or "b".

        The instruction wants the blocks of A to run down the rows first. A fragment of B serves two instructions, so
        its blocks run along k first.
        """
        down, along = (block % 2, block // 2) if operand == "a" else (block // 2, block % 2)
        return down * 8, along * self.chunk

    def line_origin(self, operand: str, along_k: bool) -> tuple[Index, Index]:
        """The row and the k of the 16 bytes at which `member` points `ldmatrix`: line `member % 8` of a block."""
        row, k = self.block_origin(operand, MEMBER // 8)
        return (row + MEMBER % 8, k) if along_k else (row, k + MEMBER % 8)
