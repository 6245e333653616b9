"""Deep-learning primitives on OpenCL kernels generated for each shape."""

from primlib import functional
from primlib.attr import Attr, PostBinary, PostEltwise, PostSum
from primlib.dispatch import dispatch
from primlib.engine import Engine
from primlib.errors import DeviceError, Error, InvalidArgument, OutOfMemory, Unimplemented
from primlib.layout import MemoryDesc
from primlib.memory import Memory
from primlib.primitive import Primitive, PrimitiveDesc
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
from primlib.primitives.lrn import LrnBackward, LrnForward
from primlib.primitives.matmul import Matmul
from primlib.primitives.pool import PoolBackward, PoolForward
from primlib.primitives.reorder import Reorder
from primlib.stream import Stream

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
    "PostSum",
    "Primitive",
    "PrimitiveDesc",
    "Reorder",
    "Stream",
    "Unimplemented",
    "dispatch",
    "functional",
]
