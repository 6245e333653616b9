"""Tensors and masks as options give them. Bit n of a mask stands for dim n."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from primlib.dtypes import DTYPES
from primlib.errors import Unimplemented
from primlib.layout import MemoryDesc


def check_implemented(dtype: str) -> None:
    """Refuse a type that benchdnn has and primlib lacks, such as f4_e3m0."""
    if dtype not in DTYPES:
        raise Unimplemented(f"the type {dtype} is not implemented")


def tensor(dims: Sequence[int], dtype: str, tag: str, strides: Sequence[int] = ()) -> MemoryDesc:
    """Make a descriptor whose layout is `strides` if there are any, and otherwise `tag`."""
    check_implemented(dtype)
    if strides:
        return MemoryDesc(dims, dtype, strides=strides)
    return MemoryDesc(dims, dtype, tag)


def dims_in_mask(mask: int, rank: int) -> list[int]:
    """List the dims below `rank` whose bits are set."""
    return [dim for dim in range(rank) if (mask >> dim) & 1]


def mask_of_dims(dims: Iterable[int]) -> int:
    return sum(1 << dim for dim in dims)


def broadcast_shape(dims: Sequence[int], mask: int) -> list[int]:
    """Return the dims of an operand that varies along the mask's dims, and is broadcast along the others."""
    varying = dims_in_mask(mask, len(dims))
    return [size if dim in varying else 1 for dim, size in enumerate(dims)]


def broadcast_mask(operand: MemoryDesc) -> int:
    """Return the mask from which `broadcast_shape` gives the operand's dims."""
    return mask_of_dims(dim for dim, size in enumerate(operand.dims) if size != 1)
