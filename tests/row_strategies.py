"""Seeded random problems of reduction, softmax and the norms."""

from hypothesis import strategies as st

import primlib as pl
from primlib.primitives.reduction import ALGORITHMS

PLAIN = ("abx", "axb")


@st.composite
def sources(draw, ranks, tags, sizes):
    dims = draw(st.lists(st.sampled_from(sizes), min_size=ranks[0], max_size=ranks[1]))
    return pl.MemoryDesc(dims, layout=draw(st.sampled_from(tags)) if len(dims) > 1 else None)


@st.composite
def reductions(draw, tags=PLAIN, sizes=(1, 2, 3), rank=8):
    src = draw(sources((1, rank), tags, sizes))
    axes = draw(st.lists(st.integers(0, src.ndim - 1), min_size=1, unique=True))
    algorithm, p = draw(st.sampled_from(ALGORITHMS)), draw(st.sampled_from([1, 2, 2.5]))
    return pl.Reduction(src, algorithm=algorithm, axes=axes, p=p, epsilon=draw(st.sampled_from([0, 3])))


@st.composite
def softmaxes(draw, tags=PLAIN, sizes=(1, 2, 5)):
    src = draw(sources((1, 4), tags, sizes))
    algorithm = draw(st.sampled_from(["softmax", "log_softmax"]))
    return pl.SoftmaxForward(src, axis=draw(st.integers(-src.ndim, src.ndim - 1)), algorithm=algorithm)


@st.composite
def norms(draw, tags=PLAIN, sizes=(2, 3, 6)):
    """Forward norms that have a backward one."""
    kind = draw(st.sampled_from([pl.BatchNormForward, pl.LayerNormForward, pl.GroupNormForward]))
    src = draw(sources((1 if kind is pl.LayerNormForward else 2, 4), tags, sizes))
    channels = src.dims[-1 if kind is pl.LayerNormForward else 1]
    fields = {name: pl.MemoryDesc((channels,)) for name in ("scale", "shift") if draw(st.booleans())}
    if kind is pl.BatchNormForward:
        fields |= draw(st.sampled_from([{}, {"relu": True}, {"relu": True, "src_1": src}]))
    elif kind is pl.LayerNormForward:
        fields["rms"] = draw(st.booleans())
    else:
        fields["groups"] = draw(st.sampled_from([n for n in range(1, channels + 2) if channels % n == 0]))
    return kind(src, training=True, global_stats=draw(st.booleans()), epsilon=0.125, **fields)


@st.composite
def problems(draw, tags=PLAIN, sizes=(1, 2, 3, 6)):
    """A reduction, a softmax or a norm, in any direction."""
    op = draw(reductions(tags, sizes, 4) | softmaxes(tags, sizes) | norms(tags, sizes) | norms(tags, sizes))
    kinds = [None]
    if not isinstance(op, pl.Reduction):
        kinds.append("data")
    if "scale" in op.descs or "shift" in op.descs:
        kinds.append("weights")
    kind = draw(st.sampled_from(kinds))
    return op.backward(kind) if kind else op
