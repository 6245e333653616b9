"""Tensor programs: a graph of operations, with gradients, compiled to fused primitives in one arena.

A graph goes through these stages. The modules import only those of earlier stages, but for constant folding, which runs
a small program.

    ir, ops/      The user builds a `Graph`. Dims may be symbolic, such as `Dim("batch")`.
    autodiff      `gradients` appends the nodes of the backward pass.
    passes/       A copy of the graph is rewritten, once for all sizes: constants fold, and elementwise nodes fuse.
    runtime/      Lowering chooses implementations and layouts, and gives a `Schedule`. `Weights` packs the constants.
                  For each set of sizes, a `Binding` plans the steps and places the temporaries in the arena.
    program       A `Program` runs the binding that suits its inputs.
"""

from primlib.graph import methods  # noqa: F401
from primlib.graph.autodiff import gradients
from primlib.graph.ir import Graph, Value
from primlib.graph.ops.decoding import cached_attention, top_k
from primlib.graph.ops.elementwise import (
    abs,
    add,
    astype,
    broadcast,
    copy,
    cos,
    div,
    elementwise,
    equal,
    exp,
    fill,
    greater,
    greater_equal,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    minimum,
    mul,
    neg,
    not_equal,
    outer,
    pow,
    sin,
    sqrt,
    sub,
    where,
)
from primlib.graph.ops.layers import apply, attention, eltwise, linear, log_softmax, matmul, relu, softmax
from primlib.graph.ops.movement import concat, dilate, flip, gather, pad, scatter, slice, update
from primlib.graph.ops.noise import dropout, dropout_mask, random
from primlib.graph.ops.norms import batch_norm, group_norm, layer_norm, lrn, rms_norm
from primlib.graph.ops.quantized import QuantizedValue, quantize, quantized
from primlib.graph.ops.recurrent import gru, lstm, rnn
from primlib.graph.ops.reductions import cumsum, max, mean, min, sum
from primlib.graph.ops.shapes import reshape, transpose
from primlib.graph.ops.training import (  # noqa: F401  # the gradients are for the PyTorch back end, and not promised
    attention_backward,
    cross_entropy,
    cross_entropy_backward,
    embedding_backward,
)
from primlib.graph.ops.windows import conv, deconv, pool
from primlib.graph.program import Program
from primlib.graph.runtime.profile import Profile
from primlib.graph.runtime.weights import Weights
from primlib.graph.saving import load

__all__ = [
    "Graph", "Profile", "Program", "QuantizedValue", "Value", "Weights", "abs", "add", "apply", "astype", "attention",
    "batch_norm", "broadcast", "cached_attention", "concat", "conv", "copy", "cos", "cross_entropy", "cumsum", "deconv",
    "dilate", "div", "dropout", "dropout_mask", "elementwise", "eltwise", "equal", "exp", "fill", "flip", "gather",
    "gradients", "greater", "greater_equal", "group_norm", "gru", "layer_norm", "less", "less_equal", "linear", "load",
    "log", "log_softmax", "logical_and", "logical_not", "logical_or", "lrn", "lstm", "matmul", "max", "maximum", "mean",
    "min", "minimum", "mul", "neg", "not_equal", "outer", "pad", "pool", "pow", "quantize", "quantized", "random",
    "relu", "reshape", "rms_norm", "rnn", "scatter", "sin", "slice", "softmax", "sqrt", "sub", "sum", "top_k",
    "transpose", "update", "where",
]  # fmt: skip
