"""PyTorch's element types as storage types, and its conversions between them."""

from __future__ import annotations

import math
from typing import Any

import primlib.graph as g
from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.errors import Unimplemented
from primlib.graph import Value
from primlib.graph.ops.elementwise import wrapping
from primlib.runtime import extras

torch = extras.load("torch", extra="torch")

# A bool is a u8 that holds 0 or 1.
STORAGE_TYPES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float64: "f64",
    torch.int64: "s64",
    torch.int32: "s32",
    torch.int8: "s8",
    torch.uint8: "u8",
    torch.bool: "u8",
}


def storage_type(dtype: Any) -> str:
    """The storage type of a `torch.dtype`."""
    if dtype not in STORAGE_TYPES:
        raise Unimplemented(f"primlib has no kernels for {dtype}")
    return STORAGE_TYPES[dtype]


def is_float(x: Value) -> bool:
    return DTYPES[x.dtype].is_float


def widened(x: Value) -> Value:
    """x in f32 if it is a narrower float, so that a chain of operations rounds only once."""
    return x.astype("f32") if x.dtype in ("f16", "bf16") else x


def truncated(x: e.Expr) -> e.Expr:
    """x, rounded towards 0."""
    return e.where(x < 0, -e.floor(-x), e.floor(x))


def cast(x: Value, dtype: Any) -> Value:
    """x as PyTorch converts it to a `torch.dtype`: floats are cut towards 0, and integers wrap around."""
    target = storage_type(dtype)
    if dtype is torch.bool:
        return g.not_equal(x, 0)
    if x.dtype == target or dtype.is_floating_point:
        return x.astype(target)
    if is_float(x):
        x = g.elementwise(truncated, x, dtype="s64")
    return x if x.dtype == target else wrapping(lambda x: x, x, dtype=target)


def fits(number: Any, dtype: Any) -> bool:
    """Whether PyTorch lets the number become an element. A negative one may wrap around in an unsigned type."""
    limits = DTYPES[storage_type(dtype)]
    is_in_range = (limits.lowest or -limits.highest) <= number <= limits.highest
    return is_in_range or (limits.is_float and not math.isfinite(number))
