"""Generators of random problems for convolution, deconvolution, inner product, matmul and attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import primlib as pl
from primlib.dtypes import INT4
from primlib.op import Op
from primlib.primitives.attention import CAUSAL
from primlib.primitives.window import Axis
from primlib.semiring import SEMIRINGS
from tools.fuzzing.draws import FLOATS, TYPES, Draw, is_float

# The three directions of each layer.
CONVS = pl.ConvForward, pl.ConvBackwardData, pl.ConvBackwardWeights
DECONVS = pl.DeconvForward, pl.DeconvBackwardData, pl.DeconvBackwardWeights
INNER_PRODUCTS = pl.InnerProductForward, pl.InnerProductBackwardData, pl.InnerProductBackwardWeights


def window(draw: Draw, never_empty: bool = False) -> list[Axis]:
    """Draw the axes of a sliding window. With `never_empty`, no window lies wholly in the padding.

    Half are as networks have them: square, dense and evenly padded. In the others, padding may be uneven, negative or
    wider than the kernel.
    """
    rank = draw.pick([1, 2, 2, 2, 3])
    is_usual = draw.chance(0.5)
    axes: list[Axis] = []
    for size in draw.sizes(rank, draw.pick([40, 100, draw.budget(600)]), least=1):
        kernel = draw.pick([1, 2, 3] if rank == 3 else [1, 1, 2, 3, 3, 3, 4, 5, 7])
        stride = draw.pick([1, 1, 2] if rank == 3 else [1, 1, 1, 1, 2, 2, 3])
        dilation = 1 if is_usual else draw.pick([1, 1, 2, 3])
        extent = (kernel - 1) * dilation + 1
        most_padding = extent - 1 if never_empty else extent + 1
        before = draw.integer(0, most_padding)
        after = draw.integer(1 - stride, most_padding)
        if is_usual and axes:
            kernel = extent = axes[0].kernel
            stride = axes[0].stride
            before = after = axes[0].before
        elif is_usual:
            before = after = draw.pick([0, kernel // 2, kernel // 2])
        size = max(size, extent - before - after, dilation if never_empty else 1)
        axes.append(Axis(size, kernel, stride, dilation, before, after))
    return axes


def window_arguments(axes: Sequence[Axis]) -> dict[str, Any]:
    """Return the keyword arguments of an op with these axes."""
    return {
        "strides": [axis.stride for axis in axes],
        "padding": [(axis.before, axis.after) for axis in axes],
        "dilation": [axis.dilation for axis in axes],
    }


def conv(draw: Draw) -> Op:
    axes = window(draw)
    return _windowed_layer(draw, CONVS, axes, *_channels(draw, axes))


def depthwise(draw: Draw, kinds: Sequence[Any] = CONVS) -> Op:
    groups = draw.size(min(140, draw.budget(140)), least=2)
    axes = window(draw)
    return _windowed_layer(draw, kinds, axes, groups, inputs=1, outputs=2 if draw.chance(0.1) else 1)


def deconv(draw: Draw) -> Op:
    if draw.chance(0.3):
        generator = draw.pick([winograd, depthwise])
        return generator(draw, DECONVS)
    axes = window(draw)
    return _windowed_layer(draw, DECONVS, axes, *_channels(draw, axes))


def winograd(draw: Draw, kinds: Sequence[Any] = CONVS) -> Op:
    """Draw a layer with a 3x3 kernel that suits Winograd's algorithm."""
    paddings = [(draw.pick([1, 1, 0, 2]), draw.pick([1, 1, 0, 2])) for _ in range(2)]
    axes = []
    for size, (before, after) in zip(draw.sizes(2, draw.budget(500), least=1), paddings):
        axes.append(Axis(max(size, 3 - before - after), 3, 1, 1, before, after))
    inputs, outputs = draw.sizes(2, draw.budget(3000), least=1)
    algorithm = draw.pick(["winograd", "winograd", "winograd", "auto"])
    types = [name for name in FLOATS if name != "f64"]
    return _windowed_layer(draw, kinds, axes, 1, inputs, outputs, algorithm, types)


def _channels(draw: Draw, axes: Sequence[Axis]) -> tuple[int, int, int]:
    """Draw the number of groups, and the input and output channels of each, within a budget of multiplications."""
    groups = draw.pick([1, 1, 1, 2, 3])
    taps = math.prod(max(axis.input, axis.output) * axis.kernel for axis in axes)
    channel_pairs = min(draw.budget(1_000_000) // taps, 5000)
    inputs, outputs = draw.sizes(2, channel_pairs // groups, least=1)
    return groups, min(inputs, 129), min(outputs, 129)


def _windowed_layer(
    draw: Draw,
    kinds: Sequence[Any],
    axes: Sequence[Axis],
    groups: int,
    inputs: int,
    outputs: int,
    algorithm: str = "direct",
    types: Sequence[str] = TYPES,
) -> Op:
    """Draw a convolution or a deconvolution with `inputs` and `outputs` channels in each group."""
    if kinds is DECONVS:
        axes = [_transposable(axis) for axis in axes]
        src_image = [axis.output for axis in axes]
        dst_image = [_deconvolved_size(axis) for axis in axes]
    else:
        src_image = [axis.input for axis in axes]
        dst_image = [axis.output for axis in axes]
    batch = draw.batch(2)
    has_group_dim = groups > 1 and draw.chance(0.5)
    filters = (groups, outputs) if has_group_dim else (groups * outputs,)
    src = (batch, groups * inputs, *src_image)
    weights = (*filters, inputs, *(axis.kernel for axis in axes))
    dst = (batch, groups * outputs, *dst_image)
    parameters = window_arguments(axes) | {"groups": groups, "algorithm": algorithm}
    conv_only = {"training": draw.chance(0.3), "semiring": _semiring(draw) if algorithm == "direct" else None}
    return _layer(draw, kinds, (src, weights, dst), types, parameters, conv_only if kinds is CONVS else {})


def _deconvolved_size(axis: Axis) -> int:
    return (axis.output - 1) * axis.stride + axis.extent - axis.before - axis.after


def _transposable(axis: Axis) -> Axis:
    """Drop the axis's padding if it would crop the whole of a deconvolution's image."""
    if _deconvolved_size(axis) > 0:
        return axis
    return replace(axis, input=max(axis.input, axis.extent), before=0, after=0)


def inner_product(draw: Draw) -> Op:
    batch = draw.batch(35)
    outputs = draw.size(70, least=1)
    features = draw.sizes(draw.pick([1, 1, 2, 3, 4]), draw.budget(600), least=1)
    shapes = (batch, *features), (outputs, *features), (batch, outputs)
    return _layer(draw, INNER_PRODUCTS, shapes, TYPES, {}, {})


def _layer(
    draw: Draw,
    kinds: Sequence[Callable[..., Op]],
    shapes: Sequence[Sequence[int]],
    types: Sequence[str],
    parameters: dict[str, Any],
    forward_parameters: dict[str, Any],
) -> Op:
    """Draw a layer in any of its three directions. `shapes` are the dims of src, weights and dst."""
    forward, backward_data, backward_weights = kinds
    src_dims, weights_dims, dst_dims = shapes
    kind = draw.pick([forward, forward, backward_data, backward_weights])
    takes_integers = kind in (forward, pl.ConvBackwardData)
    if not takes_integers:
        types = [name for name in types if name in FLOATS]
    src = draw.tensor(src_dims, types)
    weights = draw.weights(weights_dims, _weights_types(draw, src, types))
    dst = draw.tensor(dst_dims, _dst_types(draw, src, types))
    bias = draw.weights([dst_dims[1]], ["f32", draw.pick(types)]) if draw.chance(0.5) else None
    if kind is backward_data:
        return kind(src, weights, dst, **parameters)
    if kind is backward_weights:
        return kind(src, weights, dst, bias, **parameters)
    return kind(src, weights, bias, dst, **parameters, **forward_parameters)


def _weights_types(draw: Draw, src: pl.MemoryDesc, types: Sequence[str]) -> Sequence[str]:
    return ["s8"] if not is_float(src) and draw.chance(0.7) else types


def _dst_types(draw: Draw, src: pl.MemoryDesc, types: Sequence[str]) -> Sequence[str]:
    return types if is_float(src) else ["f32", "s32", draw.pick(types)]


def _semiring(draw: Draw) -> str | None:
    return draw.pick(SEMIRINGS) if draw.chance(0.12) else None


def matmul(draw: Draw) -> Op:
    rank = draw.pick([2, 2, 2, 3, 3, 4])
    m, n, k = draw.sizes(3, draw.pick([4000, draw.budget(300_000)]))
    if rank == 2:  # the rows are the batch
        batch = []
        m = draw.batch(130)
        n, k = draw.sizes(2, draw.budget(20_000))
    else:
        batch = [draw.batch(2), *draw.sizes(rank - 3, 3)]
    broadcast_in = [draw.pick(["src", "weights", "weights", "", "", ""]) for _ in batch]
    src_batch = [1 if name == "src" else size for size, name in zip(batch, broadcast_in)]
    weights_batch = [1 if name == "weights" else size for size, name in zip(batch, broadcast_in)]
    src = draw.source((*src_batch, m, k))
    weights_types = INT4 if draw.chance(0.1) else _weights_types(draw, src, TYPES)
    weights = draw.tensor((*weights_batch, k, n), weights_types) if batch else draw.weights((k, n), weights_types)
    dst = draw.tensor((*batch, m, n), _dst_types(draw, src, TYPES))
    bias = draw.tensor(draw.broadcast(dst.dims), ["f32", draw.pick(TYPES)]) if draw.chance(0.5) else None
    op = pl.Matmul(src, weights, bias, dst, semiring=_semiring(draw))
    return _with_varying_dims(draw, op) if draw.chance(0.25) else op


def few_rows(draw: Draw) -> Op:
    """A few rows of floats by narrow weights, whose layout is left to the implementation."""
    k = draw.pick([8 * draw.size(40, 1), 32 * draw.size(12, 1), draw.size(300, 1)])
    n = draw.size(130, 1)
    src = draw.source((draw.batch(4), k), ["f32", "f16", "bf16"])
    weights = pl.MemoryDesc((k, n), draw.pick([*INT4, *INT4, "s8", "u8", "f16"]), "any")
    return pl.Matmul(src, weights, dst=draw.tensor((src.dims[0], n), ["f32"]))


def _with_varying_dims(draw: Draw, op: pl.Matmul) -> Op:
    """Return the op as planners see it, at one of its sizes, if it was declared with some dims of None."""
    *batch, m, n, k = (draw.chance(0.6) for _ in range(op.src.ndim + 1))
    flags = {"src": (*batch, m, k), "weights": (*batch, k, n), "dst": (*batch, m, n)}
    varying = {}
    for name, varies in flags.items():
        varying[name] = [dim for dim in range(op.src.ndim) if varies[dim]]
    row_major = {name: op.descs[name].with_layout(None) for name, dims in varying.items() if dims}
    return op.with_descs(row_major).with_varying(varying)


def attention(draw: Draw) -> Op:
    queries, keys = draw.sizes(2, draw.budget(6000))
    depth = draw.size(draw.budget(260))
    value_depth = draw.size(draw.budget(260))
    query_heads_per_key = draw.pick([1, 1, 2, 3])
    rank = draw.pick([2, 3, 4, 4] if draw.is_standalone else [3, 4, 4])
    key_batch = [draw.batch(1), draw.size(2)][: rank - 2]
    query_batch = list(key_batch)
    if query_batch:
        query_batch[-1] *= query_heads_per_key
    queries = min(queries, 130)
    keys = min(keys, 260)
    query = draw.tensor((*query_batch, queries, depth), FLOATS)
    key = draw.tensor((*key_batch, keys, depth), FLOATS)
    value = draw.tensor((*key_batch, keys, value_depth), FLOATS)
    mask = None
    if draw.chance(0.4):
        mask = draw.tensor(draw.broadcast((*query_batch, queries, keys)), ["f32", "f16", "u8", "s8"])
    dst = draw.tensor((*query_batch, queries, value_depth), FLOATS)
    causal: Any = draw.pick([False, False, *CAUSAL])
    scale = draw.pick([None, None, 0.125])
    op = pl.Attention(query, key, value, mask, dst, causal=causal, scale=scale)
    is_shallow = max(depth, value_depth) <= 260  # the generic gradient's time grows with the square of the depth
    return op.backward("data") if draw.chance(0.4) and is_shallow else op
