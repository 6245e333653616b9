"""Pooling and LRN."""

from __future__ import annotations

import functools
from typing import Any

from primlib.functional.call import Call, Tensor
from primlib.primitives.lrn import LrnForward
from primlib.primitives.pool import PoolForward
from primlib.primitives.window import PerAxis

__all__ = ["lrn", "pool"]


def pool(x: Tensor, algorithm: str, kernel: PerAxis, **options: Any) -> Any:
    """`PoolForward` of x (N, C, ...). The strides default to 1, not to the kernel."""
    call = Call(options, src=x)
    return call.result(call.run(functools.partial(PoolForward, algorithm=algorithm, kernel=kernel)))


def lrn(x: Tensor, **options: Any) -> Any:
    """`LrnForward` of x (N, C, ...)."""
    call = Call(options, src=x)
    return call.result(call.run(LrnForward))
