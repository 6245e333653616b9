"""Tensor programs: a graph of operations, with gradients, compiled to fused primitives in one arena."""

from primlib.graph import maps as maps
from primlib.graph import saving as saving
from primlib.graph.maps import (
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
from primlib.graph.nodes import Graph, Value
from primlib.graph.operations import (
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
from primlib.graph.profile import Profile
from primlib.graph.program import Program
from primlib.graph.reductions import max, mean, min, sum
from primlib.graph.reverse import gradients
from primlib.graph.saving import load
from primlib.graph.shapes import concat, dilate, flip, gather, pad, reshape, slice, transpose, update

__all__ = [
    "Graph", "Profile", "Program", "Value", "abs", "add", "apply", "astype", "attention", "batch_norm", "broadcast",
    "concat", "conv", "copy", "cos", "dilate", "div", "elementwise", "eltwise", "equal", "exp", "fill", "flip",
    "gather", "gradients", "greater", "greater_equal", "layer_norm", "less", "less_equal", "linear", "load", "log",
    "log_softmax", "logical_and", "logical_not", "logical_or", "lrn", "matmul", "max", "maximum", "mean", "min",
    "minimum", "mul", "neg", "not_equal", "outer", "pad", "pool", "pow", "random", "relu", "reshape", "sin", "slice",
    "softmax", "sqrt", "sub", "sum", "transpose", "update", "where",
]  # fmt: skip
