"""Hypothesis strategies for small valid problems. Each gives an op descriptor; `with_attrs` adds an attribute."""

import math

from hypothesis import strategies as st

import primlib as pl
from primlib.primitives.pool import ALGORITHMS as POOL_ALGORITHMS
from primlib.tags import format_tag

KINDS = ("plain", "channels_last", "any", "permuted", "blocked", "strided")
FIXED = tuple(kind for kind in KINDS if kind != "any")
F32 = ("f32",)

# Exact in f32 on small integers, so a test that uses them needs no tolerance.
EXACT_ELTWISE = (("relu", 0, 0), ("relu", 0.5, 0), ("linear", 2, -1), ("abs", 0, 0), ("clip", -3, 5))
EXACT_BINARY = ("add", "sub", "mul", "min", "max", "ge", "ne")

seeds = st.integers(0, 2**32 - 1)


@st.composite
def layouts(draw, dims, dtypes=F32, kinds=KINDS):
    """A descriptor with these dims. "strided" leaves gaps, and "blocked" usually leaves padding."""
    kind, dtype = draw(st.sampled_from(kinds)), draw(st.sampled_from(dtypes))
    if kind in ("plain", "channels_last", "any"):
        return pl.MemoryDesc(dims, dtype, {"plain": None, "channels_last": "axb", "any": "any"}[kind])
    order = tuple(draw(st.permutations(range(len(dims)))))
    if kind == "strided":
        strides, stride = [0] * len(dims), draw(st.sampled_from([1, 1, 2]))
        for dim in reversed(order):
            strides[dim] = stride
            stride = stride * max(1, dims[dim]) + draw(st.sampled_from([1, 0, 4]))
        return pl.MemoryDesc(dims, dtype, strides=strides)
    block = st.tuples(st.integers(0, len(dims) - 1), st.sampled_from([4, 2, 3, 8]))
    blocks = draw(st.lists(block, min_size=1, max_size=3)) if kind == "blocked" else []
    return pl.MemoryDesc(dims, dtype, format_tag(order, tuple(blocks)))


def shapes(min_rank=1, max_rank=5, max_size=7, min_size=1):
    return st.lists(st.integers(min_size, max_size), min_size=min_rank, max_size=max_rank).map(tuple)


@st.composite
def broadcasts(draw, dims):
    """`dims` with some of them 1."""
    return tuple(1 if draw(st.booleans()) else size for size in dims)


@st.composite
def windows(draw, ranks=(2, 1, 3), max_kernel=4, never_empty=False):
    """(spatial dims, kernel, keyword arguments, output dims). Padding may be uneven, negative or past the kernel."""
    rank, axes = draw(st.sampled_from(ranks)), []
    for _ in range(rank):
        kernel, stride = draw(st.integers(1, max_kernel)), draw(st.sampled_from([1, 2, 1, 3]))
        dilation = draw(st.sampled_from([1, 1, 2, 3]))
        extent = (kernel - 1) * dilation + 1
        most = extent - 1 if never_empty else extent + 1
        before, after = draw(st.integers(0, most)), draw(st.integers(1 - stride, most))
        least = max(extent - before - after, dilation if never_empty else 1)
        size = least + draw(st.integers(0, (19, 9, 4)[rank - 1]))
        axes.append((size, kernel, stride, dilation, (before, after), (before + size + after - extent) // stride + 1))
    sizes, kernel, strides, dilation, padding, outputs = zip(*axes)
    return sizes, kernel, {"strides": strides, "dilation": dilation, "padding": padding}, outputs


@st.composite
def convs(
    draw,
    directions=("forward", "data", "weights"),
    *,
    ranks=(2, 1, 3),
    groups=(1, 1, 2, 3),
    channels=(3, 1, 2, 4, 5, 8, 17),
    kinds=KINDS,
    dtypes=F32,
):
    """`channels` are those of one group: `groups=(4, 5), channels=(1,)` gives depthwise problems."""
    direction, count = draw(st.sampled_from(directions)), draw(st.sampled_from(groups))
    batch, inputs, outputs = draw(st.integers(1, 3)), draw(st.sampled_from(channels)), draw(st.sampled_from(channels))
    sizes, kernel, window, output_sizes = draw(windows(ranks, max_kernel=3))
    leading = (count, outputs) if count > 1 and draw(st.booleans()) else (count * outputs,)
    dtype = [draw(st.sampled_from(dtypes))]
    src = draw(layouts((batch, count * inputs, *sizes), dtype, kinds))
    weights = draw(layouts((*leading, inputs, *kernel), dtype, kinds))
    dst = draw(layouts((batch, count * outputs, *output_sizes), dtype, kinds))
    if direction == "data":
        return pl.ConvBackwardData(src, weights, dst, groups=count, **window)
    bias = draw(st.none() | layouts((count * outputs,), dtype, kinds))
    if direction == "weights":
        return pl.ConvBackwardWeights(src, weights, dst, bias, groups=count, **window)
    return pl.ConvForward(src, weights, bias, dst, groups=count, **window)


@st.composite
def matmuls(draw, *, max_size=40, max_depth=140, max_batch_dims=2, kinds=KINDS, dtypes=F32):
    m, n, k = (draw(st.integers(1, limit)) for limit in (max_size, max_size, max_depth))
    batch, dtype = draw(shapes(0, max_batch_dims, 3)), [draw(st.sampled_from(dtypes))]
    src = draw(layouts((*draw(broadcasts(batch)), m, k), dtype, kinds))
    weights = draw(layouts((*draw(broadcasts(batch)), k, n), dtype, kinds))
    dims = (*map(max, src.dims[:-2], weights.dims[:-2]), m, n)
    bias = draw(st.none() | layouts(draw(broadcasts(dims)), dtype, kinds))
    return pl.Matmul(src, weights, bias, draw(layouts(dims, dtype, kinds)))


@st.composite
def pools(
    draw, directions=("forward", "data"), *, algorithms=POOL_ALGORITHMS, ranks=(2, 1, 3), kinds=KINDS, dtypes=F32
):
    algorithm, dtype = draw(st.sampled_from(algorithms)), [draw(st.sampled_from(dtypes))]
    sizes, kernel, window, outputs = draw(windows(ranks, never_empty=algorithm == "avg_exclude_padding"))
    leading = draw(st.integers(1, 3)), draw(st.sampled_from([3, 1, 4, 8, 17]))
    src, dst = (draw(layouts((*leading, *spatial), dtype, kinds)) for spatial in (sizes, outputs))
    if draw(st.sampled_from(directions)) == "data":
        return pl.PoolBackward(src, dst, algorithm=algorithm, kernel=kernel, **window)
    return pl.PoolForward(src, dst, algorithm=algorithm, kernel=kernel, training=draw(st.booleans()), **window)


@st.composite
def lrns(draw, directions=("forward", "data"), *, kinds=KINDS, dtypes=F32):
    """alpha is large, so that a wrong window cannot hide inside a tolerance."""
    dims = (draw(st.integers(1, 3)), draw(st.sampled_from([7, 1, 4, 8, 19])), *draw(shapes(0, 3, 6)))
    size, dtype = draw(st.sampled_from([5, 1, 2, 3, 4, 9])), [draw(st.sampled_from(dtypes))]
    parameters = {
        "algorithm": draw(st.sampled_from(["across_channels", "within_channel"])),
        "local_size": size,
        "alpha": draw(st.sampled_from([0.5, 3.0])),
        "beta": draw(st.sampled_from([0.75, 1.0, 0.6])),
        "k": draw(st.sampled_from([1.0, 2.0])),
        "window": draw(st.sampled_from([None, (size // 2, (size - 1) // 2), ((size - 1) // 2, size // 2)])),
    }
    tensor = layouts(dims, dtype, kinds)
    if draw(st.sampled_from(directions)) == "data":
        return pl.LrnBackward(draw(tensor), draw(tensor), draw(tensor), **parameters)
    return pl.LrnForward(draw(tensor), draw(tensor), training=draw(st.booleans()), **parameters)


@st.composite
def eltwises(draw, directions=("forward", "data"), *, algorithms=EXACT_ELTWISE, kinds=KINDS, dtypes=F32):
    algorithm, alpha, beta = draw(st.sampled_from(algorithms))
    tensor = layouts(draw(shapes()), [draw(st.sampled_from(dtypes))], kinds)
    if draw(st.sampled_from(directions)) == "data":
        return pl.EltwiseBackward(draw(tensor), draw(tensor), draw(tensor), algorithm=algorithm, alpha=alpha, beta=beta)
    return pl.EltwiseForward(draw(tensor), draw(tensor), algorithm=algorithm, alpha=alpha, beta=beta)


@st.composite
def reorders(draw, *, kinds=FIXED, dtypes=F32):
    tensor = layouts(draw(shapes(max_size=9).filter(lambda dims: math.prod(dims) < 5000)), dtypes, kinds)
    return pl.Reorder(draw(tensor), draw(tensor))


@st.composite
def attrs(draw, op, max_post_ops=3, kinds=KINDS):
    """Post-ops that suit `op` and are exact on small integers; none if it takes none."""
    if not op.takes_post_ops:
        return pl.Attr()
    operand = broadcasts(op.dst.dims).flatmap(lambda dims: layouts(dims, kinds=kinds))
    post_op = st.one_of(
        st.sampled_from(EXACT_ELTWISE).map(lambda arguments: pl.PostEltwise(*arguments)),
        st.builds(pl.PostBinary, st.sampled_from(EXACT_BINARY), operand),
        st.builds(pl.PostSum, st.sampled_from([1.0, -0.5]), st.sampled_from([0, 0, 2])),
    )
    return pl.Attr(draw(st.lists(post_op, max_size=max_post_ops)))


@st.composite
def quantizations(draw, op, groups=(1,)):
    """Scales and zero points, with any mask, for some of the arguments of `op` that take them."""

    def some(names, dtypes):
        quants = {}
        for name in [name for name in names if draw(st.booleans())]:
            rank = op.descs[name].ndim
            mask = draw(st.sampled_from([0, 1, 2, 1 << rank - 1, 2**rank - 1])) % 2**rank
            sizes = [draw(st.sampled_from(groups)) if mask >> dim & 1 else 1 for dim in range(rank)]
            quants[name] = pl.Quant(mask, dtype=draw(st.sampled_from(dtypes)), groups=sizes[-2:])
        return quants

    return {
        "scales": some(op.takes_scales, ["f32", "bf16"]),
        "zero_points": some(op.takes_zero_points, ["s32", "s8", "u4"]),
    }


def with_attrs(ops, **options):
    """(op, attr) pairs, for `pl.PrimitiveDesc(engine, *problem)`."""
    return ops.flatmap(lambda op: st.tuples(st.just(op), attrs(op, **options)))
