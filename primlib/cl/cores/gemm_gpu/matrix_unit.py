"""Each vendor's matrix unit as data: its shape, and which member of a warp holds which element.

A matrix unit multiplies an m x k block of A by a k x n block of B, and adds the product to an m x n block of sums. All
members of a warp issue the instruction together, and each holds a *fragment* of every block in its registers. On AMD's
MFMA, for example, a warp has 64 members, and member 17 holds the terms 8 to 15 of row 1 of A, the same terms of column
1 of B, and the sums of the rows 4 to 7 in column 1.

The order of the terms is free as long as A and B agree on it. So where one instruction takes less than 16 bytes from a
member, a unit here stands for several instructions, and each member reads 16 neighbouring bytes for all of them.

A four-way dot product fits the same description, as a unit whose members share nothing.

To add a unit, add a record here, and a def that calls its instruction to matrix_unit.cl.mako.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from primlib.cl.codegen.printer import vector
from primlib.cl.device import Device
from primlib.cl.index import Index, as_index, var
from primlib.dtypes import DTYPES
from primlib.planning.require import require

INTEL_EXTENSION = "cl_intel_subgroup_matrix_multiply_accumulate"


@dataclass(frozen=True)
class Fragment:
    """What one member holds of a block of A or B: some *runs*, which are neighbouring terms of one row.

    As everywhere in this core, a row of B is a column of the matrix.
    """

    runs: tuple[tuple[Index, Index], ...]  # the row and the first byte of each run, as functions of `member`
    run_bytes: int

    @property
    def register(self) -> str:
        """The C type of one component of the fragment."""
        return "uint" if self.run_bytes >= 4 else "ushort"

    @property
    def register_bytes(self) -> int:
        return min(4, self.run_bytes)

    @property
    def registers(self) -> int:
        return len(self.runs) * self.run_bytes // self.register_bytes

    @property
    def c_type(self) -> str:
        return vector(self.register, self.registers)


@dataclass(frozen=True)
class MatrixUnit:
    """The shape of a unit, with the types that it multiplies."""

    kind: str  # names the def of matrix_unit.cl.mako that calls the instruction
    members: int  # of a warp
    m: int
    n: int
    depth_bytes: int  # the terms of one row of a block take this many bytes
    a: Fragment
    b: Fragment
    sums: tuple[tuple[Index, Index], ...]  # the row and the column of each sum that `member` holds
    row_span: int = 16  # how many bytes of one row the members that share a cycle of local memory read
    takes_unsigned: bool = True  # whether bytes may be u8, or only s8
    is_dot: bool = False  # whether each member computes its sums alone, from its own fragments
    flushes_subnormals: bool = False  # whether it takes subnormal factors to be 0
    a_type: str = "f16"
    b_type: str = "f16"
    native: bool = True  # false for the portable C that imitates the instruction on a CPU

    @property
    def element_size(self) -> int:
        return DTYPES[self.a_type].size

    @property
    def depth(self) -> int:
        """How many terms the unit sums."""
        return self.depth_bytes // self.element_size

    @property
    def element(self) -> str:
        """The C type that holds the bits of one factor."""
        return {1: "uchar", 2: "ushort", 4: "uint"}[self.element_size]

    @property
    def accumulator(self) -> str:
        """The C type of one sum."""
        return "int" if self.element_size == 1 else "float"

    @property
    def sums_type(self) -> str:
        """The C type of the sums that one member holds of a block."""
        return vector(self.accumulator, len(self.sums))

    @property
    def options(self) -> str:
        """For the compiler. Intel's GPUs with DPAS can give a work-item twice the registers, for half the occupancy."""
        return "-cl-intel-256-GRF-per-thread" if self.kind == "dpas" and self.native else ""

    def fragment(self, operand: str) -> Fragment:
        """The fragment of the operand "a" or "b"."""
        return self.a if operand == "a" else self.b

    def require_subnormals(self, fpmath: str) -> None:
        """Decline to lose the subnormals of f16, which are as large as 6e-5, unless `fpmath` allows it."""
        loses_values = self.flushes_subnormals and self.a_type == "f16"
        allowed = fpmath in ("f16", "any")
        require(allowed or not loses_values, "the matrix units take values below 6e-5 to be 0; needs fpmath f16")


def _places(*places: tuple[Index | int, Index | int]) -> tuple[tuple[Index, Index], ...]:
    return tuple((as_index(first), as_index(second)) for first, second in places)


def _nvidia_mma() -> MatrixUnit:
    member = var("member", 32)
    row, byte, column = member // 4, member % 4 * 16, member % 4 * 2
    a = Fragment(_places((row, byte), (row + 8, byte)), 16)
    b = Fragment(_places((row, byte)), 16)
    sums = _places((row, column), (row, column + 1), (row + 8, column), (row + 8, column + 1))
    return MatrixUnit("mma", 32, 16, 8, 64, a, b, sums, row_span=64)


def _amd_mfma(kind: str) -> MatrixUnit:
    """The unit of AMD's CDNA."""
    member = var("member", 64)
    fragment = Fragment(_places((member % 16, member // 16 * 16)), 16)
    sums = _places(*((member // 16 * 4 + i, member % 16) for i in range(4)))
    return MatrixUnit(kind, 64, 16, 16, 64, fragment, fragment, sums, takes_unsigned=False)


def _amd_wmma(element_size: int) -> MatrixUnit:
    """The unit of RDNA 3, in which both halves of a warp hold the same factors."""
    member = var("member", 32)
    fragment = Fragment(_places((member % 16, 0)), 16 * element_size)
    sums = _places(*((member // 16 + 2 * i, member % 16) for i in range(8)))
    return MatrixUnit("wmma", 32, 16, 16, 16 * element_size, fragment, fragment, sums)


def _amd_wmma_rdna4() -> MatrixUnit:
    member = var("member", 32)
    fragment = Fragment(_places((member % 16, member // 16 * 16)), 16)
    sums = _places(*((member // 16 * 8 + i, member % 16) for i in range(8)))
    return MatrixUnit("wmma_rdna4", 32, 16, 16, 32, fragment, fragment, sums)


def _intel_dpas(members: int) -> MatrixUnit:
    """A member holds a little of each row of A, and all of one column of B."""
    member = var("member", members)
    share = 32 // members
    a = Fragment(_places(*((row, member * share) for row in range(8))), share)
    b = Fragment(_places((member, 0)), 32)
    sums = _places(*((row, member) for row in range(8)))
    return MatrixUnit("dpas", members, 8, members, 32, a, b, sums)


def _dot_product(kind: str) -> MatrixUnit:
    member = var("member", 32)
    row, column = member // 8, member % 8
    a = Fragment(_places((row, 0)), 16)
    b = Fragment(_places((column, 0)), 16)
    return MatrixUnit(kind, 32, 4, 8, 16, a, b, _places((row, column)), takes_unsigned=kind != "sdot4", is_dot=True)


def find_matrix_unit(device: Device, dtype: str) -> MatrixUnit | None:
    """The device's unit for "f16", "bf16" or "s8", if it has one.

    A CPU imitates the unit of the GPU that its `Device` describes, or else NVIDIA's, so that tests reach all of them.
    """
    architecture = device.architecture
    if architecture == "gfx90a" or (architecture == "gfx908" and dtype != "bf16"):
        unit = replace(_amd_mfma("mfma"), flushes_subnormals=architecture == "gfx90a")
    elif re.fullmatch("gfx9[45].", architecture):
        unit = _amd_mfma("mfma_cdna3")
    elif architecture.startswith("gfx11"):
        unit = _amd_wmma(DTYPES[dtype].size)
    elif architecture.startswith("gfx120"):
        unit = _amd_wmma_rdna4()
    elif INTEL_EXTENSION in device.extensions and min(device.sub_group_sizes, default=0) in (8, 16):
        unit = _intel_dpas(min(device.sub_group_sizes))
    elif device.compute_capability >= 80 or device.is_cpu:
        unit = _nvidia_mma()
    else:
        return None
    return replace(unit, a_type=dtype, b_type=dtype, native=not device.is_cpu)


def matrix_unit(device: Device, dtype: str) -> MatrixUnit:
    """The device's unit for "f16", "bf16" or "s8". Declines unless it has one that passes its self-check."""
    unit = find_matrix_unit(device, dtype)
    require(unit, f"the device is {device.name}; needs one with matrix units for {dtype}")
    assert unit
    reason = device.why_unsupported(f"unit:{dtype}")
    require(not reason, reason)
    return unit


def dot_product_unit(device: Device) -> MatrixUnit:
    """The device's dot product of four bytes.

    Where no instruction is known, or it fails its self-check, the products are plain C. Intel's compiler turns that
    into its own instruction.
    """
    if device.compute_capability >= 61:
        kind = "dp4a"
    elif re.fullmatch("gfx1[12]..", device.architecture):
        kind = "sudot4"
    elif re.fullmatch("gfx(90[68a]|9[45].|101[12]|103.)", device.architecture):
        kind = "sdot4"
    else:
        kind = "plain"
    if kind != "plain" and device.why_unsupported("unit:dot"):
        kind = "plain"
    return replace(_dot_product(kind), a_type="s8", b_type="s8", native=kind != "plain" and not device.is_cpu)


def multiply_add_unit() -> MatrixUnit:
    """A dot product of four floats in plain C, so that a kernel for matrix units also serves f32 and any device."""
    return replace(_dot_product("plain"), a_type="f32", b_type="f32", native=False)
