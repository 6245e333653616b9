"""Deep-learning primitives on OpenCL kernels generated for each shape."""

import importlib
from typing import TYPE_CHECKING, Any

from primlib import expr
from primlib.attr import Attr, PostBinary, PostEltwise, PostFormula, PostPrelu, PostSum, Quant
from primlib.dispatch import dispatch
from primlib.engine import Engine
from primlib.errors import DeviceError, Error, InvalidArgument, OutOfMemory, Unimplemented
from primlib.layout import MemoryDesc
from primlib.memory import Memory
from primlib.primitive import Primitive, PrimitiveDesc
from primlib.semiring import Semiring
from primlib.stream import Stream

if TYPE_CHECKING:
    from primlib import functional
    from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward
    from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
    from primlib.primitives.lrn import LrnBackward, LrnForward
    from primlib.primitives.matmul import Matmul
    from primlib.primitives.pool import PoolBackward, PoolForward
    from primlib.primitives.reorder import Reorder

__version__ = "0.1.0"

__all__ = [
    "Attr",
    "ConvBackwardData",
    "ConvBackwardWeights",
    "ConvForward",
    "DeviceError",
    "EltwiseBackward",
    "EltwiseForward",
    "Engine",
    "Error",
    "InvalidArgument",
    "LrnBackward",
    "LrnForward",
    "Matmul",
    "Memory",
    "MemoryDesc",
    "OutOfMemory",
    "PoolBackward",
    "PoolForward",
    "PostBinary",
    "PostEltwise",
    "PostFormula",
    "PostPrelu",
    "PostSum",
    "Primitive",
    "PrimitiveDesc",
    "Quant",
    "Reorder",
    "Semiring",
    "Stream",
    "Unimplemented",
    "dispatch",
    "expr",
    "functional",
    "graph",
    "nn",
]


# The op families and `functional` load on first use, so that `import primlib` does not grow with their number.
_FAMILIES = ("conv", "eltwise", "lrn", "matmul", "pool", "reorder")


def __getattr__(name: str) -> Any:
    if name[0].isupper() and name not in __all__:
        exports = importlib.import_module("primlib.wiring").collect("exports")
        if name in exports:
            return getattr(importlib.import_module(exports[name]), name)
    if name not in __all__:
        raise AttributeError(f"module 'primlib' has no attribute {name!r}")
    if name.islower():
        return importlib.import_module(f"primlib.{name}")
    family = next(family for family in _FAMILIES if name.lower().startswith(family))
    globals()[name] = getattr(importlib.import_module(f"primlib.primitives.{family}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
