"""What every direct convolution needs of a problem."""

from __future__ import annotations

from collections.abc import Collection

from primlib.dtypes import FLOATS
from primlib.layout import MemoryDesc
from primlib.planning.require import require, require_types
from primlib.primitives.conv import ConvOp


def require_direct(op: ConvOp, types: Collection[str] = FLOATS) -> None:
    """Decline unless a direct algorithm is allowed, and the two factors have one of `types`."""
    require(op.algorithm != "winograd", "algorithm is winograd; needs direct or auto")
    require_types(op, types, *factors(op))


def factors(op: ConvOp) -> dict[str, MemoryDesc]:
    """The two tensors that this direction multiplies."""
    return {name: op.descs[name] for name in op.roles if name != op.outputs[0].name}


def with_second_image(desc: MemoryDesc) -> MemoryDesc:
    """A batch of 1 would drop out of every address, and need a source of its own. Blocked layouts stay as they are."""
    if desc.dims[0] > 1 or desc.is_blocked:
        return desc
    return MemoryDesc((2, *desc.dims[1:]), desc.dtype, strides=(desc.span, *desc.strides[1:]))
