"""Functions that compute each element on its own."""

from __future__ import annotations

import functools
from typing import Any

from primlib.functional.call import Call, Tensor
from primlib.layout import MemoryDesc
from primlib.primitives.eltwise import EltwiseForward
from primlib.primitives.reorder import Reorder

__all__ = ["eltwise", "reorder"]


def eltwise(x: Tensor, algorithm: str, **options: Any) -> Any:
    """`EltwiseForward` of x."""
    call = Call(options, src=x)
    return call.result(call.run(functools.partial(EltwiseForward, algorithm=algorithm)))


def reorder(x: Tensor, dst: MemoryDesc | Tensor, **options: Any) -> Any:
    """A copy of x in the type and layout of `dst`. An array that comes back is row-major, as always."""
    call = Call({**options, "dst": dst}, src=x)
    return call.result(call.run(Reorder))
