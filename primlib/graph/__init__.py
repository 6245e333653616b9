"""Tensor programs: a graph of operations, with gradients, compiled to fused primitives in one arena."""

from primlib.graph.autodiff import gradients
from primlib.graph.ir import Graph, Value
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
)  # fmt: skip
from primlib.graph.ops.layers import (
    apply,
    attention,
    batch_norm,
    conv,
    eltwise,
    layer_norm,
    linear,
    log_softmax,
    lrn,
    matmul,
    pool,
    random,
    relu,
    softmax,
)  # fmt: skip
from primlib.graph.ops.movement import concat, dilate, flip, gather, pad, reshape, slice, transpose, update
from primlib.graph.ops.reductions import max, mean, min, sum
from primlib.graph.program import Program
from primlib.graph.runtime.profile import Profile
from primlib.graph.saving import load

__all__ = [
    "Graph", "Profile", "Program", "Value", "abs", "add", "apply", "astype", "attention", "batch_norm", "broadcast",
    "concat", "conv", "copy", "cos", "dilate", "div", "elementwise", "eltwise", "equal", "exp", "fill", "flip",
    "gather", "gradients", "greater", "greater_equal", "layer_norm", "less", "less_equal", "linear", "load", "log",
    "log_softmax", "logical_and", "logical_not", "logical_or", "lrn", "matmul", "max", "maximum", "mean", "min",
    "minimum", "mul", "neg", "not_equal", "outer", "pad", "pool", "pow", "random", "relu", "reshape", "sin", "slice",
    "softmax", "sqrt", "sub", "sum", "transpose", "update", "where",
]  # fmt: skip
