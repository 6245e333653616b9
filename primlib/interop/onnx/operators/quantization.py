"""Quantization, and the products of quantized tensors, which run on the integer kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.attr import Attr, Quant
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented
from primlib.expr import Expr
from primlib.graph import Value
from primlib.graph.ir import MAX_DIMS
from primlib.graph.ops.linear_quantization import dequantize_linear, quantize_linear
from primlib.graph.ops.shapes import broadcast_dims, check_axis, with_rank
from primlib.graph.ops.windows import window_options
from primlib.interop.onnx.operators.narrow_floats import rounded_to
from primlib.interop.onnx.operators.table import Context, layer
from primlib.interop.onnx.operators.windows import AUTO_PAD, Sizes, window_axes_of
from primlib.interop.onnx.types import is_narrow_float, numpy_type, storage_of
from primlib.layout import MemoryDesc
from primlib.primitives.conv import ConvForward
from primlib.primitives.matmul import Matmul


def _spread(context: Context, factor: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point with dims that broadcast to x. It is one number, one along `axis`, or one per block."""
    if factor.size == 1:
        return factor.reshape([])
    axis = check_axis(axis, x)
    if block_size:
        blocks = g.elementwise(Expr.__floordiv__, context.positions(x.dims[axis]), block_size)
        factor = g.gather(factor, blocks, axis)
    else:
        factor = factor.reshape([factor.size if dim == axis else 1 for dim in range(x.ndim)])
    context.broadcast(factor, x)
    return factor


def _converted(
    context: Context, convert: Callable[..., Value], x: Value, factors: Sequence[Value], axis: int, block_size: int
) -> Value:
    """`convert(x, scale, zero_point)`. Whole blocks get a dim of their own, along which the factors broadcast."""
    if block_size and factors[0].size != 1:
        axis = check_axis(axis, x)
        before, size, after = x.dims[:axis], x.dims[axis], x.dims[axis + 1 :]
        if isinstance(size, int) and size % block_size == 0 and x.ndim < MAX_DIMS:
            blocks = x.reshape([*before, size // block_size, block_size, *after])
            in_blocks = [
                own.reshape([] if own.size == 1 else [*before, size // block_size, 1, *after]) for own in factors
            ]
            return convert(blocks, *in_blocks).reshape(x.dims)
    return convert(x, *(_spread(context, factor, x, axis, block_size) for factor in factors))


def quantized(x: Value, scale: Value, zero_point: Value | None, dtype: np.dtype, saturate: int = 1) -> Value:
    """The numbers of ONNX's type `dtype` that stand for x. The factors broadcast to it."""
    storage = storage_of(dtype)
    if is_narrow_float(dtype):
        offset = _or_zero(zero_point, x.graph, storage)
        shifted = g.elementwise(
            lambda x, scale, offset: e.call("to_f32", x / scale) + offset, x, scale, offset, dtype="f32"
        )
        return rounded_to(shifted, dtype, saturate)
    integers = quantize_linear(x, scale, _or_zero(zero_point, x.graph, storage), storage)
    limits = ml_dtypes.iinfo(dtype)
    if (limits.min, limits.max) == (DTYPES[storage].lowest, DTYPES[storage].highest):
        return integers
    return g.elementwise(lambda x: e.clamp(x, int(limits.min), int(limits.max)), integers)


def dequantized(x: Value, scale: Value, zero_point: Value | None, dtype: str = "f32") -> Value:
    """The floats that x stands for. The factors broadcast to it."""
    return dequantize_linear(x, scale, _or_zero(zero_point, x.graph, x.dtype), dtype)


def _or_zero(zero_point: Value | None, graph: g.Graph, dtype: str) -> Value:
    return graph.constant(0, dtype) if zero_point is None else zero_point


@layer("com.microsoft.QuantizeLinear")
@layer("QuantizeLinear", precision=[0, 1])
def quantize(
    context: Context, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: int = 0, precision: int = 0, saturate: int = 1,
) -> Value:  # fmt: skip
    dtype = numpy_type(output_dtype) if output_dtype else np.dtype("u1") if zero_point is None else context.types[2]
    factors = scale, _or_zero(zero_point, context.graph, storage_of(dtype))
    return _converted(context, partial(quantized, dtype=dtype, saturate=saturate), x, factors, axis, block_size)


@layer("com.microsoft.DequantizeLinear")
@layer("DequantizeLinear")
def dequantize(
    context: Context, x: Value, scale: Value, zero_point: Value | None = None, *, axis: int = 1, block_size: int = 0,
    output_dtype: int = 0,
) -> Value:  # fmt: skip
    dtype = storage_of(numpy_type(output_dtype)) if output_dtype else scale.dtype
    factors = scale, _or_zero(zero_point, context.graph, x.dtype)
    return _converted(context, partial(dequantized, dtype=dtype), x, factors, axis, block_size)


@layer("DynamicQuantizeLinear", outputs=3)
def quantize_to_range(context: Context, x: Value) -> list[Value]:
    """The 256 steps span the values of x, and 0."""

    def step(low: Expr, high: Expr) -> Expr:
        span = e.maximum(high, 0) - e.minimum(low, 0)
        return e.where(e.equal(span, 0), 1, span / 255)

    low = x.min()
    scale = g.elementwise(step, low, x.max())
    zero_point = g.elementwise(lambda low, scale: -e.minimum(low, 0) / scale, low, scale, dtype="u8")
    return [quantized(x, scale, zero_point, np.dtype("u1")), scale, zero_point]


def _product(op: Any, inputs: Mapping[str, Value], zero_points: Mapping[str, Value | None]) -> Value:
    """Apply a product of integers. Each of its zero points has the rank of its tensor, and broadcasts to it."""
    graph = inputs["src"].graph
    quants = {}
    arguments = dict(inputs)
    for name, given in zero_points.items():
        if given is not None:
            quants[name] = Quant(sum(1 << dim for dim, size in enumerate(given.dims) if size != 1), dtype=given.dtype)
            arguments[f"{name}_zero_points"] = given
    attr = Attr(zero_points=quants)
    needed = op.descs | attr.arguments(op.descs)
    return graph.add(op, {name: x.reshape(needed[name].dims) for name, x in arguments.items()}, attr).result


def _unless_zero(zero_point: Value | None) -> Value | None:
    known = None if zero_point is None else zero_point.graph.constants.get(zero_point)
    return None if known is not None and not known.any() else zero_point


def _by_row(factor: Value) -> Value:
    """A scale or a zero point of a left factor, with dims that broadcast to it."""
    return factor[:, None] if factor.ndim == 1 else factor


@layer("MatMulInteger")
def integer_matmul(
    context: Context, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    if min(a.ndim, b.ndim) < 2 or not {a.dtype, b.dtype} <= {"s8", "u8"}:
        raise Unimplemented(f"the factors are {a} and {b}; they must be matrices of integers")
    context.assume.match(a.dims[-1:], b.dims[-2:-1])
    context.assume.broadcast(a.dims[:-2], b.dims[:-2])
    rank = max(a.ndim, b.ndim)
    a, b = with_rank(a, rank), with_rank(b, rank)
    a_zero, b_zero = _unless_zero(a_zero), _unless_zero(b_zero)
    dims = [*broadcast_dims(a.dims[:-2], b.dims[:-2]), a.dims[-2], b.dims[-1]]
    zero_points = {
        "src": None if a_zero is None else with_rank(_by_row(a_zero), rank),
        "weights": None if b_zero is None else with_rank(b_zero, rank),
    }
    return _product(Matmul(a.desc, b.desc, dst=MemoryDesc(dims, "s32", "any")), {"src": a, "weights": b}, zero_points)


@layer("ConvInteger", auto_pad=AUTO_PAD)
def integer_conv(
    context: Context, x: Value, weights: Value, x_zero: Value | None = None, weights_zero: Value | None = None, *,
    auto_pad: str = "NOTSET", dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (),
    strides: Sizes = (),
) -> Value:  # fmt: skip
    axes = window_axes_of(context, x, kernel_shape or weights.dims[2:], strides, dilations, pads, auto_pad)
    if x_zero is not None and x_zero.size != 1:
        raise InvalidArgument(f"the input's zero point has dims {x_zero.dims}; it must be one number")
    dst = MemoryDesc([x.dims[0], weights.dims[0], *(axis.output for axis in axes)], "s32", "any")
    op = ConvForward(x.desc, weights.desc, dst=dst, groups=group, **window_options(axes))
    zero_points = {"src": _unless_zero(x_zero), "weights": _unless_zero(weights_zero)}
    return _product(op, {"src": x, "weights": weights}, zero_points)


def _requantized(context: Context, reals: Value, scale: Value, zero_point: Value) -> Value:
    """The result of a QLinear operator, whose eighth input is its zero point."""
    return quantized(reals, _by_row(scale), _by_row(zero_point), context.types[7])


@layer("QLinearMatMul")
def quantized_matmul(
    context: Context, a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value,
    scale: Value, zero_point: Value,
) -> Value:  # fmt: skip
    if is_narrow_float(context.types[0]) or is_narrow_float(context.types[3]):
        sums = (a.astype("f32") - _by_row(a_zero)) @ (b.astype("f32") - b_zero)
    else:
        sums = integer_matmul(context, a, b, a_zero, b_zero).astype("f32")
    return _requantized(context, sums * (_by_row(a_scale).astype("f32") * b_scale), scale, zero_point)


@layer("QLinearConv", auto_pad=AUTO_PAD)
def quantized_conv(
    context: Context, x: Value, x_scale: Value, x_zero: Value, weights: Value, weights_scale: Value,
    weights_zero: Value, scale: Value, zero_point: Value, bias: Value | None = None, *, auto_pad: str = "NOTSET",
    dilations: Sizes = (), group: int = 1, kernel_shape: Sizes = (), pads: Sizes = (), strides: Sizes = (),
) -> Value:  # fmt: skip
    sums = integer_conv(
        context, x, weights, x_zero, weights_zero, auto_pad=auto_pad, dilations=dilations, group=group,
        kernel_shape=kernel_shape, pads=pads, strides=strides,
    ).astype("f32")  # fmt: skip
    if bias is not None:
        sums = sums + _spread(context, bias, sums, 1).astype("f32")
    return _requantized(context, sums * _spread(context, weights_scale * x_scale, sums, 1), scale, zero_point)
