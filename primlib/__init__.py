"""Deep-learning primitives on OpenCL kernels generated for each shape."""

import importlib
from typing import TYPE_CHECKING, Any

from primlib import expr
from primlib.attr import Attr, PostBinary, PostEltwise, PostFormula, PostPrelu, PostSum, Quant
from primlib.dims import Dim
from primlib.errors import DeviceError, Error, InvalidArgument, NeedsFixedSize, OutOfMemory, Unimplemented
from primlib.layout import MemoryDesc
from primlib.planning.dispatch import dispatch
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.semiring import Semiring

if TYPE_CHECKING:
    from primlib import functional, graph, nn, plugin
    from primlib.primitives.attention import Attention
    from primlib.primitives.binary import Binary
    from primlib.primitives.concat import Concat
    from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward
    from primlib.primitives.deconv import DeconvBackwardData, DeconvBackwardWeights, DeconvForward
    from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
    from primlib.primitives.gather import Gather, GatherBackward
    from primlib.primitives.inner_product import (
        InnerProductBackwardData,
        InnerProductBackwardWeights,
        InnerProductForward,
    )
    from primlib.primitives.lrn import LrnBackward, LrnForward
    from primlib.primitives.map import Map
    from primlib.primitives.matmul import Matmul
    from primlib.primitives.norm import (
        BatchNormBackward,
        BatchNormForward,
        GroupNormBackward,
        GroupNormForward,
        LayerNormBackward,
        LayerNormForward,
    )
    from primlib.primitives.pad import Pad
    from primlib.primitives.pool import PoolBackward, PoolForward
    from primlib.primitives.prelu import PreluBackward, PreluForward
    from primlib.primitives.random import Random
    from primlib.primitives.reduction import Reduction
    from primlib.primitives.reorder import Reorder
    from primlib.primitives.resampling import ResamplingBackward, ResamplingForward
    from primlib.primitives.shuffle import ShuffleBackward, ShuffleForward
    from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward
    from primlib.primitives.sum import Sum

__version__ = "0.1.0"

__all__ = [
    "Attention",
    "Attr",
    "BatchNormBackward",
    "BatchNormForward",
    "Binary",
    "Concat",
    "ConvBackwardData",
    "ConvBackwardWeights",
    "ConvForward",
    "DeconvBackwardData",
    "DeconvBackwardWeights",
    "DeconvForward",
    "DeviceError",
    "Dim",
    "EltwiseBackward",
    "EltwiseForward",
    "Engine",
    "Error",
    "Gather",
    "GatherBackward",
    "GroupNormBackward",
    "GroupNormForward",
    "InnerProductBackwardData",
    "InnerProductBackwardWeights",
    "InnerProductForward",
    "InvalidArgument",
    "LayerNormBackward",
    "LayerNormForward",
    "LrnBackward",
    "LrnForward",
    "Map",
    "Matmul",
    "Memory",
    "MemoryDesc",
    "NeedsFixedSize",
    "OutOfMemory",
    "Pad",
    "PoolBackward",
    "PoolForward",
    "PostBinary",
    "PostEltwise",
    "PostFormula",
    "PostPrelu",
    "PostSum",
    "PreluBackward",
    "PreluForward",
    "Primitive",
    "PrimitiveDesc",
    "Quant",
    "Random",
    "Reduction",
    "Reorder",
    "ResamplingBackward",
    "ResamplingForward",
    "Semiring",
    "ShuffleBackward",
    "ShuffleForward",
    "SoftmaxBackward",
    "SoftmaxForward",
    "Stream",
    "Sum",
    "Unimplemented",
    "dispatch",
    "expr",
    "functional",
    "graph",
    "nn",
    "plugin",
]


def __getattr__(name: str) -> Any:
    """The op families and the subpackages load on first use, so that `import primlib` does not grow with them."""
    if name not in __all__:
        raise AttributeError(f"module 'primlib' has no attribute {name!r}")
    if name.islower():
        return importlib.import_module(f"primlib.{name}")
    family = name.partition("Forward")[0].partition("Backward")[0].lower()
    module = "norm" if family.endswith("norm") else family.replace("innerproduct", "inner_product")
    globals()[name] = getattr(importlib.import_module(f"primlib.primitives.{module}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
