"""The normalizations and activations that ONNX Runtime's tools fuse, and write into a model as one operator."""

from __future__ import annotations

import primlib.graph as g
from primlib.graph import Value
from primlib.graph.ops.shapes import check_axis
from primlib.interop.onnx.operators.table import Context, layer


@layer("SimplifiedLayerNormalization", outputs=2, stash_type=[1])
def simplified_layer_norm(
    context: Context, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    results = [g.rms_norm(x, scale, axis=axis, epsilon=epsilon).astype(scale.dtype)]
    if context.outputs > 1:
        results.append(_inverse_root_mean_square(x.astype("f32"), list(range(check_axis(axis, x), x.ndim)), epsilon))
    return results


@layer("com.microsoft.SkipSimplifiedLayerNormalization", outputs=4)
def skip_simplified_layer_norm(
    context: Context, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    """The outputs are the result, a mean of 0, the inverse of the root mean square, and the sum that was normalized."""
    total = _sum(context, x, skip, bias)
    inverse = _inverse_root_mean_square(total.astype("f32"), [-1], epsilon)
    return [g.rms_norm(total, scale, epsilon=epsilon), g.fill(context.graph, inverse.dims, 0), inverse, total]


@layer("com.microsoft.SkipLayerNormalization", outputs=4)
def skip_layer_norm(
    context: Context, x: Value, skip: Value, scale: Value, shift: Value | None = None, bias: Value | None = None, *,
    epsilon: float = 1e-12,
) -> list[Value]:  # fmt: skip
    total = _sum(context, x, skip, bias)
    mean = total.astype("f32").mean(-1, keepdims=True)
    inverse = _inverse_root_mean_square(total - mean, [-1], epsilon)
    return [g.layer_norm(total, scale, shift, epsilon=epsilon), mean, inverse, total]


def _sum(context: Context, x: Value, skip: Value, bias: Value | None) -> Value:
    context.broadcast(x, skip)
    return _with_bias(x, bias) + skip


def _with_bias(x: Value, bias: Value | None) -> Value:
    return x if bias is None else x + bias


def _inverse_root_mean_square(x: Value, axes: list[int], epsilon: float) -> Value:
    return 1 / g.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


@layer("com.microsoft.Gelu")
@layer("com.microsoft.BiasGelu")
def bias_gelu(context: Context, x: Value, bias: Value | None = None) -> Value:
    return g.eltwise(_with_bias(x, bias), "gelu_erf")


@layer("com.microsoft.FastGelu")
def fast_gelu(context: Context, x: Value, bias: Value | None = None) -> Value:
    return g.eltwise(_with_bias(x, bias), "gelu_tanh")


@layer("com.microsoft.QuickGelu")
def quick_gelu(context: Context, x: Value, *, alpha: float = 1.702) -> Value:
    return g.eltwise(x, "swish", alpha)
