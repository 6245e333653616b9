"""Hypothesis strategies for ops.

`from_samples` serves any driver. Those in `STRATEGIES` are written from an op's own arguments, and so also reach what
a driver's options cannot say. A driver needs no entry there.
"""

from dataclasses import replace
from functools import partial

from hypothesis import reject
from hypothesis import strategies as st

import primlib as pl
from primlib.bench.samples import sample_cases
from primlib.formulas import ELTWISE
from primlib.primitives import binary, reduction
from tests import strategies
from tests.strategies import broadcasts, layouts, shapes, windows

FLOATS = ("f32", "bf16", "f16")
NUMBERS = st.sampled_from([0.0, 1e-5, 0.1, 2.5, 1e20])


def tensors(dims):
    return layouts(tuple(dims), FLOATS)


@st.composite
def from_samples(draw, driver):
    """The op of any of the driver's samples, with a layout drawn for each tensor."""
    sample = draw(st.sampled_from(driver.samples))
    op = draw(st.sampled_from(sample_cases(driver, sample))).op.fixed()
    try:
        return op.with_tensors({name: draw(layouts(desc.dims, [desc.dtype])) for name, desc in op.descs.items()})
    except pl.InvalidArgument:  # as for a reorder to "any"
        reject()


def axes(dims):
    return st.integers(-len(dims), len(dims) - 1)


def with_gradients(forward, *kinds):
    """The forward ops, and their backward ops."""
    return st.one_of(forward, *(forward.map(lambda op, kind=kind: op.backward(kind)) for kind in kinds))


@st.composite
def eltwises(draw):
    tensor, algorithm = tensors(draw(shapes(min_size=0))), draw(st.sampled_from(list(ELTWISE)))
    alpha, beta = sorted([draw(NUMBERS) + 0.5, draw(NUMBERS) + 0.5])
    forward = pl.EltwiseForward(draw(tensor), draw(tensor), algorithm=algorithm, alpha=alpha, beta=beta)
    return forward.backward("data") if algorithm != "round" and draw(st.booleans()) else forward


def _covers_an_image(window):
    _, kernel, parameters, outputs = window
    axes = zip(outputs, kernel, *parameters.values())
    return all((size - 1) * stride + (taps - 1) * gap >= sum(pads) for size, taps, stride, gap, pads in axes)


@st.composite
def deconvs(draw):
    _, kernel, window, outputs = draw(windows().filter(_covers_an_image))
    groups, inputs, channels = (draw(st.integers(1, 3)) for _ in range(3))
    leading = draw(st.sampled_from([(groups, channels), (groups * channels,)]))
    src, weights = draw(tensors((2, groups * inputs, *outputs))), draw(tensors((*leading, inputs, *kernel)))
    inferred = pl.DeconvForward(src, weights, groups=groups, **window).dst
    bias, dst = draw(st.none() | tensors([groups * channels])), draw(tensors(inferred.dims))
    return pl.DeconvForward(src, weights, bias, dst, groups=groups, **window)


@st.composite
def inner_products(draw):
    batch, *features = draw(shapes(2, 5))
    src, weights, dst = (draw(tensors(dims)) for dims in ((batch, *features), (3, *features), (batch, 3)))
    return pl.InnerProductForward(src, weights, draw(st.none() | tensors([3])), dst)


@st.composite
def attentions(draw):
    batch, (queries, keys, depth, width) = draw(shapes(0, 3)), draw(shapes(4, 4))
    shared = draw(broadcasts(batch))
    query, key, value = (*batch, queries, depth), (*shared, keys, depth), (*shared, keys, width)
    mask = draw(st.none() | broadcasts((*batch, queries, keys)).flatmap(partial(layouts, dtypes=("f32", "u8"))))
    causal, scale = draw(st.sampled_from([False, True, "bottom_right"])), draw(st.none() | NUMBERS)
    return pl.Attention(*(draw(tensors(dims)) for dims in (query, key, value)), mask, scale=scale, causal=causal)


@st.composite
def binaries(draw):
    dims, algorithm = draw(shapes()), draw(st.sampled_from(binary.ALGORITHMS))
    operand = broadcasts(dims).flatmap(tensors)
    whole, *others = draw(
        st.permutations([draw(tensors(dims)), draw(operand), draw(operand)][: 2 + (algorithm == "select")])
    )
    return pl.Binary(whole, others[0], draw(tensors(dims)), *others[1:], algorithm=algorithm)


@st.composite
def sums(draw):
    tensor, scales = tensors(draw(shapes())), draw(st.lists(NUMBERS, min_size=1, max_size=3))
    return pl.Sum([draw(tensor) for _ in scales], draw(st.none() | tensor), scales=scales)


@st.composite
def concats(draw):
    dims = draw(shapes())
    axis = draw(axes(dims)) % len(dims)
    sources = [draw(tensors((*dims[:axis], size, *dims[axis + 1 :]))) for size in draw(shapes(1, 3, min_size=0))]
    return pl.Concat(sources, draw(tensors(pl.Concat(sources, axis=axis).dst.dims)), axis=axis)


@st.composite
def gathers(draw):
    dims = draw(shapes())
    axis, indices = draw(axes(dims)), list(draw(broadcasts(dims)))
    indices[axis] = draw(st.integers(1, 9))
    return pl.Gather(draw(tensors(dims)), draw(layouts(indices, ["s32"])), axis=axis)


@st.composite
def pads(draw):
    dims = draw(shapes())
    padding, interior = [(draw(st.integers(-1, 2)), draw(st.integers(0, 2))) for _ in dims], draw(st.integers(0, 2))
    flip, value = draw(st.lists(st.integers(0, len(dims) - 1), unique=True)), draw(NUMBERS | st.just(-float("inf")))
    return pl.Pad(draw(tensors(dims)), padding=padding, interior=interior, flip=flip, value=value)


@st.composite
def shuffles(draw):
    dims = draw(shapes())
    axis = draw(axes(dims))
    return pl.ShuffleForward(draw(tensors(dims)), axis=axis, group_size=draw(st.sampled_from([1, dims[axis]])))


@st.composite
def prelus(draw):
    dims = draw(shapes())
    return pl.PreluForward(draw(tensors(dims)), draw(broadcasts(dims).flatmap(tensors)), draw(tensors(dims)))


@st.composite
def randoms(draw):
    state = layouts((2,), ["s32"])
    dst, sequence = draw(shapes().flatmap(tensors)), draw(strategies.seeds)
    return pl.Random(draw(state), dst, draw(st.none() | state), sequence=sequence)


@st.composite
def resamplings(draw):
    dims, algorithm = draw(shapes(3, 5)), draw(st.sampled_from(["nearest", "linear"]))
    resized = (*dims[:2], *draw(shapes(len(dims) - 2, len(dims) - 2)))
    return pl.ResamplingForward(draw(tensors(dims)), draw(tensors(resized)), algorithm=algorithm)


@st.composite
def reductions(draw):
    dims, algorithm = draw(shapes()), draw(st.sampled_from(reduction.ALGORITHMS))
    reduced = draw(st.lists(st.integers(0, len(dims) - 1), min_size=1, unique=True))
    parameters = {"p": 1 + draw(NUMBERS), "epsilon": draw(NUMBERS)}
    return pl.Reduction(draw(tensors(dims)), algorithm=algorithm, axes=reduced, **parameters)


@st.composite
def softmaxes(draw):
    dims, algorithm = draw(shapes()), draw(st.sampled_from(["softmax", "log_softmax"]))
    return pl.SoftmaxForward(draw(tensors(dims)), draw(tensors(dims)), axis=draw(axes(dims)), algorithm=algorithm)


@st.composite
def norms(draw, kind):
    dims, flag = draw(shapes(1 if kind == "Layer" else 2)), draw(st.booleans())
    own = {"Batch": {"relu": flag}, "Layer": {"rms": flag}, "Group": {"groups": dims[1] if dims[1:] and flag else 1}}
    weights = st.none() | tensors([dims[-1 if kind == "Layer" else 1]])
    residual = {"src_1": draw(st.none() | tensors(dims))} if kind == "Batch" and flag else {}
    forward = getattr(pl, f"{kind}NormForward")(
        *(draw(each) for each in (tensors(dims), tensors(dims), weights, weights)),
        **{name: draw(st.booleans()) for name in ("global_stats", "training")},
        **own[kind] | residual,
        epsilon=draw(NUMBERS),
    )
    gradient = draw(st.sampled_from([None, "data", *["weights"] * bool(forward.scale or forward.shift)]))
    return replace(forward, training=True).backward(gradient) if gradient else forward


STRATEGIES = {
    "conv": strategies.convs(dtypes=FLOATS),
    "deconv": with_gradients(deconvs(), "data", "weights"),
    "ip": with_gradients(inner_products(), "data", "weights"),
    "matmul": strategies.matmuls(dtypes=FLOATS),
    "pool": strategies.pools(dtypes=FLOATS),
    "lrn": strategies.lrns(dtypes=FLOATS),
    "eltwise": eltwises(),
    "reorder": strategies.reorders(dtypes=(*FLOATS, "s8", "f64")),
    "attention": attentions(),
    "binary": binaries(),
    "sum": sums(),
    "concat": concats(),
    "gather": with_gradients(gathers(), "data"),
    "pad": pads(),
    "shuffle": with_gradients(shuffles(), "data"),
    "prelu": with_gradients(prelus(), "data"),
    "random": randoms(),
    "resampling": with_gradients(resamplings(), "data"),
    "reduction": reductions(),
    "softmax": with_gradients(softmaxes(), "data"),
    "bnorm": norms("Batch"),
    "lnorm": norms("Layer"),
    "gnorm": norms("Group"),
}
