"""Random sums of products: convolution, deconvolution, inner product, matmul and attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import primlib as pl
from primlib.dtypes import INT4
from primlib.op import Op
from primlib.primitives.attention import CAUSAL
from primlib.primitives.window import Axis, window_fields
from primlib.semiring import SEMIRINGS
from tools.fuzzing.draws import FLOATS, TYPES, Draw, is_float

CONVS = pl.ConvForward, pl.ConvBackwardData, pl.ConvBackwardWeights
DECONVS = pl.DeconvForward, pl.DeconvBackwardData, pl.DeconvBackwardWeights
INNER_PRODUCTS = pl.InnerProductForward, pl.InnerProductBackwardData, pl.InnerProductBackwardWeights


def window(draw: Draw, never_empty: bool = False) -> list[Axis]:
    """Half are as networks have them. In the others, padding may be uneven, negative or past the kernel."""
    rank, is_usual = draw.pick([1, 2, 2, 2, 3]), draw.chance(0.5)
    axes: list[Axis] = []
    for size in draw.sizes(rank, draw.pick([40, 100, draw.budget(600)]), least=1):
        kernel = draw.pick([1, 2, 3] if rank == 3 else [1, 1, 2, 3, 3, 3, 4, 5, 7])
        stride = draw.pick([1, 1, 2] if rank == 3 else [1, 1, 1, 1, 2, 2, 3])
        dilation = 1 if is_usual else draw.pick([1, 1, 2, 3])
        extent = (kernel - 1) * dilation + 1
        most = extent - 1 if never_empty else extent + 1
        before, after = draw.integer(0, most), draw.integer(1 - stride, most)
        if is_usual:
            kernel, stride = (axes[0].kernel, axes[0].stride) if axes else (kernel, stride)
            extent, before = kernel, axes[0].before if axes else draw.pick([0, kernel // 2, kernel // 2])
            after = before
        size = max(size, extent - before - after, dilation if never_empty else 1)
        axes.append(Axis(size, kernel, stride, dilation, before, after))
    return axes


def window_arguments(axes: Sequence[Axis]) -> dict[str, Any]:
    return {name: value for name, value in window_fields(tuple(axes)).items() if name != "axes"}


def conv(draw: Draw) -> Op:
    axes = window(draw)
    return _windowed(draw, CONVS, axes, *_channels(draw, axes))


def depthwise(draw: Draw, kinds: Sequence[Any] = CONVS) -> Op:
    groups = draw.size(min(140, draw.budget(140)), least=2)
    return _windowed(draw, kinds, window(draw), groups, 1, 2 if draw.chance(0.1) else 1)


def deconv(draw: Draw) -> Op:
    if draw.chance(0.3):
        return draw.pick([winograd, depthwise])(draw, DECONVS)
    axes = window(draw)
    return _windowed(draw, DECONVS, axes, *_channels(draw, axes))


def winograd(draw: Draw, kinds: Sequence[Any] = CONVS) -> Op:
    """A 3x3 kernel that suits Winograd's algorithm."""
    pads = [(draw.pick([1, 1, 0, 2]), draw.pick([1, 1, 0, 2])) for _ in range(2)]
    axes = [
        Axis(max(size, 3 - sum(pair)), 3, 1, 1, *pair) for size, pair in zip(draw.sizes(2, draw.budget(500), 1), pads)
    ]
    inputs, outputs = draw.sizes(2, draw.budget(3000), least=1)
    algorithm = draw.pick(["winograd", "winograd", "winograd", "auto"])
    return _windowed(draw, kinds, axes, 1, inputs, outputs, algorithm, [name for name in FLOATS if name != "f64"])


def _channels(draw: Draw, axes: Sequence[Axis]) -> tuple[int, int, int]:
    """Groups, and the inputs and outputs of each."""
    groups = draw.pick([1, 1, 1, 2, 3])
    pairs = draw.budget(1_000_000) // math.prod(max(axis.input, axis.output) * axis.kernel for axis in axes)
    inputs, outputs = draw.sizes(2, min(pairs, 5000) // groups, least=1)
    return groups, min(inputs, 129), min(outputs, 129)


def _windowed(
    draw: Draw,
    kinds: Sequence[Any],
    axes: Sequence[Axis],
    groups: int,
    inputs: int,
    outputs: int,
    algorithm: str = "direct",
    types: Sequence[str] = TYPES,
) -> Op:
    images = [axis.input for axis in axes], [axis.output for axis in axes]
    if kinds is DECONVS:
        axes = [_transposable(axis) for axis in axes]
        spread = [(axis.output - 1) * axis.stride + axis.extent - axis.before - axis.after for axis in axes]
        images = [axis.output for axis in axes], spread
    batch, leading = draw.batch(2), (groups, outputs) if groups > 1 and draw.chance(0.5) else (groups * outputs,)
    src, dst = (batch, groups * inputs, *images[0]), (batch, groups * outputs, *images[1])
    parameters = window_arguments(axes) | {"groups": groups, "algorithm": algorithm}
    own = {"training": draw.chance(0.3), "semiring": _semiring(draw) if algorithm == "direct" else None}
    weights = (*leading, inputs, *(axis.kernel for axis in axes))
    return _layer(draw, kinds, (src, weights, dst), types, parameters, own if kinds is CONVS else {})


def _transposable(axis: Axis) -> Axis:
    """Without padding, if that would crop the whole of a deconvolution's image."""
    is_left = (axis.output - 1) * axis.stride + axis.extent > axis.before + axis.after
    return axis if is_left else replace(axis, input=max(axis.input, axis.extent), before=0, after=0)


def inner_product(draw: Draw) -> Op:
    batch, outputs, summed = (
        draw.batch(35),
        draw.size(70, least=1),
        draw.sizes(draw.pick([1, 1, 2, 3, 4]), draw.budget(600), 1),
    )
    return _layer(draw, INNER_PRODUCTS, ((batch, *summed), (outputs, *summed), (batch, outputs)), TYPES, {}, {})


def _layer(
    draw: Draw,
    kinds: Sequence[Callable[..., Op]],
    shapes: Sequence[Sequence[int]],
    types: Sequence[str],
    parameters: dict[str, Any],
    of_forward: dict[str, Any],
) -> Op:
    """In any of the three directions. `shapes` are those of src, weights and dst."""
    forward, backward_data, backward_weights = kinds
    kind = draw.pick([forward, forward, backward_data, backward_weights])
    if kind not in (forward, pl.ConvBackwardData):
        types = [name for name in types if name in FLOATS]
    src = draw.tensor(shapes[0], types)
    weights = draw.weights(shapes[1], _weights_types(draw, src, types))
    dst = draw.tensor(shapes[2], types if is_float(src) else ["f32", "s32", draw.pick(types)])
    bias = draw.weights(dst.dims[1:2], ["f32", draw.pick(types)]) if draw.chance(0.5) else None
    if kind is backward_data:
        return kind(src, weights, dst, **parameters)
    if kind is backward_weights:
        return kind(src, weights, dst, bias, **parameters)
    return kind(src, weights, bias, dst, **parameters, **of_forward)


def _weights_types(draw: Draw, src: pl.MemoryDesc, types: Sequence[str]) -> Sequence[str]:
    return ["s8"] if not is_float(src) and draw.chance(0.7) else types


def _semiring(draw: Draw) -> str | None:
    return draw.pick(SEMIRINGS) if draw.chance(0.12) else None


def matmul(draw: Draw) -> Op:
    rank, (m, n, k) = draw.pick([2, 2, 2, 3, 3, 4]), draw.sizes(3, draw.pick([4000, draw.budget(300_000)]))
    if rank == 2:
        batch, m, (n, k) = [], draw.batch(130), draw.sizes(2, draw.budget(20_000))
    else:
        batch = [draw.batch(2), *draw.sizes(rank - 3, 3)]
    shared = [draw.pick(["src", "weights", "weights", "", "", ""]) for _ in batch]
    src_batch, weights_batch = (
        [1 if whose == name else size for size, whose in zip(batch, shared)] for name in ("src", "weights")
    )
    src = draw.source((*src_batch, m, k))
    types = INT4 if draw.chance(0.1) else _weights_types(draw, src, TYPES)
    weights = (draw.tensor if batch else draw.weights)((*weights_batch, k, n), types)
    dst = draw.tensor((*batch, m, n), TYPES if is_float(src) else ["f32", "s32", draw.pick(TYPES)])
    bias = draw.tensor(draw.broadcast(dst.dims), ["f32", draw.pick(TYPES)]) if draw.chance(0.5) else None
    op = pl.Matmul(src, weights, bias, dst, semiring=_semiring(draw))
    return _with_runtime_dims(draw, op) if draw.chance(0.25) else op


def _with_runtime_dims(draw: Draw, op: pl.Matmul) -> Op:
    """As planners see a problem with dims of None at one of its sizes."""
    *batch, m, n, k = (draw.chance(0.6) for _ in range(op.src.ndim + 1))
    masks = {"src": (*batch, m, k), "weights": (*batch, k, n), "dst": (*batch, m, n)}
    runtime = {name: [dim for dim, is_open in enumerate(mask) if is_open] for name, mask in masks.items()}
    plain = {name: pl.MemoryDesc(desc.dims, desc.dtype) for name, desc in op.descs.items() if runtime.get(name)}
    return op.with_descs(plain).with_runtime(runtime)


def attention(draw: Draw) -> Op:
    queries, keys = draw.sizes(2, draw.budget(6000))
    depth, columns = draw.size(draw.budget(260)), draw.size(draw.budget(260))
    sharing, rank = draw.pick([1, 1, 2, 3]), draw.pick([2, 3, 4, 4] if draw.is_loner else [3, 4, 4])
    key_batch = [draw.batch(1), draw.size(2)][: rank - 2]
    batch = [*key_batch[:-1], *(size * sharing for size in key_batch[-1:])]
    query = draw.tensor((*batch, min(queries, 130), depth), FLOATS)
    key, value = (draw.tensor((*key_batch, min(keys, 260), size), FLOATS) for size in (depth, columns))
    scores = (*query.dims[:-1], key.dims[-2])
    mask = draw.tensor(draw.broadcast(scores), ["f32", "f16", "u8", "s8"]) if draw.chance(0.4) else None
    dst = draw.tensor((*query.dims[:-1], columns), FLOATS)
    causal: Any = draw.pick([False, False, *CAUSAL])
    scale = draw.pick([None, None, 0.125])
    return pl.Attention(query, key, value, mask, dst, causal=causal, scale=scale)
