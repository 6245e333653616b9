"""Primitives as plain functions: arrays in, an array out, or memories in, a memory out.

Each takes its descriptor's keyword arguments, and these:

- `engine`: by default that of the memories, or else `Engine()`.
- `attr`, with the operands, scales and zero points that it adds, named as `execute` takes them.
- `dst`: a descriptor for the result's type and layout, or the tensor that a sum post-op adds.

A call waits for the queued work on its arguments, changes none of them, and returns a finished result.
"""

from primlib.functional.irregular import grouped_matmul, sparse_matmul
from primlib.functional.losses import cross_entropy
from primlib.functional.maps import (
    binary,
    concat,
    eltwise,
    gather,
    map,
    pad,
    prelu,
    random,
    reorder,
    resampling,
    scatter,
    shuffle,
    sum,
)
from primlib.functional.products import conv, deconv, inner_product, matmul
from primlib.functional.rows import batch_norm, cumsum, group_norm, layer_norm, log_softmax, reduce, rms_norm, softmax
from primlib.functional.transformer import attention
from primlib.functional.windows import lrn, pool

__all__ = [
    "attention",
    "batch_norm",
    "binary",
    "concat",
    "conv",
    "cross_entropy",
    "cumsum",
    "deconv",
    "eltwise",
    "gather",
    "group_norm",
    "grouped_matmul",
    "inner_product",
    "layer_norm",
    "log_softmax",
    "lrn",
    "map",
    "matmul",
    "pad",
    "pool",
    "prelu",
    "random",
    "reduce",
    "reorder",
    "resampling",
    "rms_norm",
    "scatter",
    "shuffle",
    "softmax",
    "sparse_matmul",
    "sum",
]
