"""Decompositions of the `_foreach_` operators, with which optimizers work on all their tensors at once.

Each becomes one operator for each tensor, and those then fuse into few kernels.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from primlib.interop.torch.aten.types import torch

_OF_THE_SAME_NAME = (
    "abs add ceil clamp_max clamp_min cos div erf exp expm1 floor lerp log log1p max mul neg pow reciprocal round rsqrt"
    " sigmoid sign sin sqrt sub tanh trunc"
)
_PER_TENSOR: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _OF_THE_SAME_NAME.split()},
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": torch.ops.aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    """Apply the function to the items of the lists among its arguments. Any other argument serves every item."""
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    columns = [x if isinstance(x, list | tuple) else [x] * count for x in args]
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    found: dict[Any, Callable[..., Any]] = {}
    for name, function in _PER_TENSOR.items():
        packet = getattr(torch.ops.aten, f"_foreach_{name}", None)
        for variant in packet.overloads() if packet else ():
            op = getattr(packet, variant)
            has_scalars_in_a_tensor = name.startswith("addc") and variant == "Tensor"
            if not (op._schema.is_mutable or has_scalars_in_a_tensor):
                found[op] = functools.partial(_for_each, function)
    return found
