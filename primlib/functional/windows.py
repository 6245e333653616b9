"""Pooling and LRN."""

from __future__ import annotations

from typing import Any

from primlib.functional.call import ArrayCall
from primlib.functional.tensors import Tensor
from primlib.primitives.lrn import LrnForward
from primlib.primitives.pool import PoolForward
from primlib.primitives.window import PerAxis


def pool(x: Tensor, algorithm: str, kernel: PerAxis, **options: Any) -> Any:
    """Run `PoolForward` on x (N, C, ...). The strides default to 1, not to the kernel."""
    return ArrayCall(PoolForward, options, src=x).run(algorithm=algorithm, kernel=kernel)


def lrn(x: Tensor, **options: Any) -> Any:
    """Run `LrnForward` on x (N, C, ...)."""
    return ArrayCall(LrnForward, options, src=x).run()
