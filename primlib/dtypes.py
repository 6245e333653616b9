"""Storage types, and conversion between them on the host."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from primlib.errors import InvalidArgument


@dataclass(frozen=True)
class DataType:
    size: int  # bytes
    numpy_name: str
    is_float: bool
    lowest: float  # the finite range
    highest: float

    @property
    def numpy(self) -> np.dtype:
        if self.numpy_name == "bfloat16":
            import ml_dtypes  # noqa: F401  (registers the name; too slow to load with the package)
        return np.dtype(self.numpy_name)


DTYPES = {
    "f32": DataType(4, "float32", True, -float.fromhex("0x1.fffffep127"), float.fromhex("0x1.fffffep127")),
    "f16": DataType(2, "float16", True, -65504.0, 65504.0),
    "bf16": DataType(2, "bfloat16", True, -float.fromhex("0x1.fep127"), float.fromhex("0x1.fep127")),
    "s32": DataType(4, "int32", False, -(2**31), 2**31 - 1),
    "s8": DataType(1, "int8", False, -128, 127),
    "u8": DataType(1, "uint8", False, 0, 255),
}
FLOATS = tuple(name for name, dtype in DTYPES.items() if dtype.is_float)


def dtype_of(array: np.ndarray) -> str:
    """The storage type that holds `array`. float64, NumPy's default, is stored as f32."""
    names = {dtype.numpy_name: name for name, dtype in DTYPES.items()} | {"float64": "f32"}
    if array.dtype.name not in names:
        raise InvalidArgument(f"array has dtype {array.dtype}; it must be one of {', '.join(names)}")
    return names[array.dtype.name]


def convert(values: np.ndarray, dtype: str) -> np.ndarray:
    """Round half to even. Floats overflow to infinity; integers saturate, and take NaN as 0."""
    target = DTYPES[dtype]
    if values.dtype == target.numpy:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        if target.is_float:
            return values.astype(np.float32, copy=False).astype(target.numpy, copy=False)
        whole = np.rint(np.nan_to_num(values.astype(np.float64)))
        return np.clip(whole, target.lowest, target.highest).astype(target.numpy)
