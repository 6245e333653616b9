"""Deep-learning primitives on OpenCL kernels generated for each shape."""

# ruff: noqa: F401  (it cannot see the ops in __all__)

import importlib
from typing import TYPE_CHECKING, Any

from primlib import expr
from primlib.attr import Attr, FusedDropout, PostBinary, PostEltwise, PostFormula, PostPrelu, PostSum, Prologue, Quant
from primlib.dims import Dim
from primlib.errors import (
    DeviceError,
    Error,
    InvalidArgument,
    NeedsFixedSize,
    OutOfMemory,
    PerformanceWarning,
    Unimplemented,
)
from primlib.layout import MemoryDesc
from primlib.planning.dispatch import dispatch
from primlib.planning.primitive import Primitive, PrimitiveDesc
from primlib.post_ops import PostBinaryByGroup
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream
from primlib.semiring import Semiring
from primlib.sparse_packing import packed_sparse

if TYPE_CHECKING:  # Type checkers and editors cannot follow __getattr__, so they are shown what it loads.
    from primlib import functional, graph, nn, plugin
    from primlib.primitives.attention import Attention, AttentionBackward
    from primlib.primitives.binary import Binary
    from primlib.primitives.cached_attention import CachedAttention
    from primlib.primitives.compensated_reorder import CompensatedReorder
    from primlib.primitives.concat import Concat
    from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward
    from primlib.primitives.conv_depthwise import ConvDepthwise
    from primlib.primitives.cross_entropy import CrossEntropyBackward, CrossEntropyForward
    from primlib.primitives.deconv import DeconvBackwardData, DeconvBackwardWeights, DeconvForward
    from primlib.primitives.detection import NonMaxSuppression, RoiAlign
    from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
    from primlib.primitives.gather import Gather, GatherBackward, Scatter
    from primlib.primitives.grouped_matmul import GroupedMatmul
    from primlib.primitives.inner_product import (
        InnerProductBackwardData,
        InnerProductBackwardWeights,
        InnerProductForward,
    )
    from primlib.primitives.integer_map import IntegerMap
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
    from primlib.primitives.rnn import RnnBackward, RnnForward
    from primlib.primitives.rotary import Rotary
    from primlib.primitives.scan import CumulativeSum
    from primlib.primitives.shuffle import ShuffleBackward, ShuffleForward
    from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward
    from primlib.primitives.sparse_matmul import SparseMatmul
    from primlib.primitives.sum import Sum
    from primlib.primitives.top_k import TopK

__version__ = "0.1.0"

# Every op, under its family: the module of primlib.primitives that defines it.
_OPS = {
    "attention": ["Attention", "AttentionBackward"],
    "binary": ["Binary"],
    "cached_attention": ["CachedAttention"],
    "compensated_reorder": ["CompensatedReorder"],
    "concat": ["Concat"],
    "conv": ["ConvBackwardData", "ConvBackwardWeights", "ConvForward"],
    "conv_depthwise": ["ConvDepthwise"],
    "cross_entropy": ["CrossEntropyBackward", "CrossEntropyForward"],
    "deconv": ["DeconvBackwardData", "DeconvBackwardWeights", "DeconvForward"],
    "detection": ["NonMaxSuppression", "RoiAlign"],
    "eltwise": ["EltwiseBackward", "EltwiseForward"],
    "gather": ["Gather", "GatherBackward", "Scatter"],
    "grouped_matmul": ["GroupedMatmul"],
    "inner_product": ["InnerProductBackwardData", "InnerProductBackwardWeights", "InnerProductForward"],
    "integer_map": ["IntegerMap"],
    "lrn": ["LrnBackward", "LrnForward"],
    "map": ["Map"],
    "matmul": ["Matmul"],
    "norm": [
        "BatchNormBackward",
        "BatchNormForward",
        "GroupNormBackward",
        "GroupNormForward",
        "LayerNormBackward",
        "LayerNormForward",
    ],
    "pad": ["Pad"],
    "pool": ["PoolBackward", "PoolForward"],
    "prelu": ["PreluBackward", "PreluForward"],
    "random": ["Random"],
    "reduction": ["Reduction"],
    "reorder": ["Reorder"],
    "resampling": ["ResamplingBackward", "ResamplingForward"],
    "rnn": ["RnnBackward", "RnnForward"],
    "rotary": ["Rotary"],
    "scan": ["CumulativeSum"],
    "shuffle": ["ShuffleBackward", "ShuffleForward"],
    "softmax": ["SoftmaxBackward", "SoftmaxForward"],
    "sparse_matmul": ["SparseMatmul"],
    "sum": ["Sum"],
    "top_k": ["TopK"],
}
_FAMILY_OF = {name: family for family, names in _OPS.items() for name in names}
_SUBPACKAGES = ("functional", "graph", "nn", "plugin")

__all__ = [
    "Attr",
    "DeviceError",
    "Dim",
    "Engine",
    "Error",
    "FusedDropout",
    "InvalidArgument",
    "Memory",
    "MemoryDesc",
    "NeedsFixedSize",
    "OutOfMemory",
    "PerformanceWarning",
    "PostBinary",
    "PostBinaryByGroup",
    "PostEltwise",
    "PostFormula",
    "PostPrelu",
    "PostSum",
    "Primitive",
    "PrimitiveDesc",
    "Prologue",
    "Quant",
    "Semiring",
    "Stream",
    "Unimplemented",
    "dispatch",
    "expr",
    "functional",
    "graph",
    "nn",
    "packed_sparse",
    "plugin",
]
__all__.extend(_FAMILY_OF)


def __getattr__(name: str) -> Any:
    """Load an op's family or a subpackage on first use, so that `import primlib` does not grow with them."""
    if name in _SUBPACKAGES:
        return importlib.import_module(f"primlib.{name}")
    if name not in _FAMILY_OF:
        raise AttributeError(f"module 'primlib' has no attribute {name!r}")
    op = getattr(importlib.import_module(f"primlib.primitives.{_FAMILY_OF[name]}"), name)
    globals()[name] = op
    return op


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
