"""Attention."""

from __future__ import annotations

from typing import Any

from primlib.functional.call import ArrayCall
from primlib.functional.tensors import Tensor
from primlib.primitives.attention import Attention


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, **options: Any) -> Any:
    """Run `Attention` on query (..., H, L, D). A mask broadcasts as in NumPy; a boolean one keeps what is true."""
    call = ArrayCall(Attention, options, optional=("mask",), query=query, key=key, value=value, mask=mask)
    call.align("query", "mask")
    return call.run()
