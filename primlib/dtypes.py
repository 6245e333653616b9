"""Storage types, and conversion between them on the host."""

from __future__ import annotations

import sys
from dataclasses import dataclass

import numpy as np

from primlib.errors import InvalidArgument


@dataclass(frozen=True)
class DataType:
    """How the elements of a storage type such as "f16" are held."""

    bits: int
    numpy_name: str
    is_float: bool
    lowest: float  # with `highest`, the range of its finite values
    highest: float

    @property
    def size(self) -> int:
        """The bytes of an element in an array. In a memory, two 4-bit elements share one, low half first."""
        return max(1, self.bits // 8)

    @property
    def numpy(self) -> np.dtype:
        if not hasattr(np, self.numpy_name):
            import ml_dtypes  # noqa: F401  (registers the name; too slow to load with the package)
        return np.dtype(self.numpy_name)


DTYPES = {
    "f32": DataType(32, "float32", True, -float.fromhex("0x1.fffffep127"), float.fromhex("0x1.fffffep127")),
    "f16": DataType(16, "float16", True, -65504.0, 65504.0),
    "bf16": DataType(16, "bfloat16", True, -float.fromhex("0x1.fep127"), float.fromhex("0x1.fep127")),
    "f8_e4m3": DataType(8, "float8_e4m3fn", True, -448.0, 448.0),
    "f8_e5m2": DataType(8, "float8_e5m2", True, -57344.0, 57344.0),
    "f4_e2m1": DataType(4, "float4_e2m1fn", True, -6.0, 6.0),
    "e8m0": DataType(8, "float8_e8m0fnu", True, 2.0**-127, 2.0**127),  # only an exponent, for scales
    "f64": DataType(64, "float64", True, -sys.float_info.max, sys.float_info.max),
    "s64": DataType(64, "int64", False, -(2**63), 2**63 - 1),
    "s32": DataType(32, "int32", False, -(2**31), 2**31 - 1),
    "s8": DataType(8, "int8", False, -128, 127),
    "u8": DataType(8, "uint8", False, 0, 255),
    "s4": DataType(4, "int4", False, -8, 7),
    "u4": DataType(4, "uint4", False, 0, 15),
}
FLOATS = ("f32", "f16", "bf16", "f8_e4m3", "f8_e5m2")  # those that every op takes, and computes on in f32
INTEGERS = ("s64", "s32", "s8", "u8")  # those of whole bytes
BYTE_TYPES = ("s8", "u8")
INT4 = ("s4", "u4")
FOUR_BITS = (*INT4, "f4_e2m1")  # those of which two elements share a byte


def dtype_of(array: np.ndarray) -> str:
    """Return the storage type that holds `array`. float64, NumPy's default, is stored as f32, and bool as u8."""
    names = {dtype.numpy_name: name for name, dtype in DTYPES.items()} | {"float64": "f32", "bool": "u8"}
    if array.dtype.name not in names:
        raise InvalidArgument(f"array has dtype {array.dtype}; it must be one of {', '.join(names)}")
    return names[array.dtype.name]


def convert(values: np.ndarray, dtype: str) -> np.ndarray:
    """Return the values in a storage type, rounded half to even.

    Floats overflow to infinity, and f8_e4m3 to NaN. Integers saturate, and take NaN as 0.
    f4_e2m1 saturates, and takes NaN as 6. e8m0 keeps the exponent of an f32, so it rounds the magnitude down.
    """
    target = DTYPES[dtype]
    if values.dtype == target.numpy:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype == "e8m0":
            exponents = values.astype(np.float32).view(np.uint32) >> 23
            return np.asarray(exponents).astype(np.uint8).view(target.numpy)
        if dtype == "f4_e2m1":
            return np.asarray(np.nan_to_num(values.astype(np.float32), nan=target.highest)).astype(target.numpy)
        if target.is_float:
            # As in oneDNN, a narrow type is reached through f32, and an 8-bit one through f16 as well.
            if target.bits < 32:
                values = values.astype(np.float32, copy=False)
            if target.bits < 16:
                values = values.astype(np.float16, copy=False)
            return values.astype(target.numpy, copy=False)
        if dtype == "s64":
            return _as_s64(values)
        whole = np.rint(np.nan_to_num(values.astype(np.float64)))
        return np.clip(whole, target.lowest, target.highest).astype(np.int32).astype(target.numpy)


def _as_s64(values: np.ndarray) -> np.ndarray:
    """As `convert` does. An f64 holds neither every s64 nor the highest, so integers do not pass through one."""
    highest = 2**63 - 1
    if values.dtype == np.uint64:
        return np.minimum(values, highest).astype(np.int64)
    if values.dtype.kind in "biu":
        return values.astype(np.int64)
    whole = np.rint(np.nan_to_num(values.astype(np.float64)))
    return np.where(whole < 2.0**63, np.maximum(whole, -(2.0**63)).astype(np.int64), highest)
