import numpy as np
import pytest
import torch
import torch.nn.functional as F

import primlib as pl
from primlib import expr, graph
from tests.graph.programs import CPU, compute

IMAGE, MATRIX = (2, 4, 5, 4), (3, 4)


def apply(op, **inputs):
    return graph.apply(op, **inputs)["dst"]


def primitive(kind, names, **options):
    def call(*values):
        inputs = dict(zip(names.split(), values))
        return apply(getattr(pl, kind)(**{name: x.desc for name, x in inputs.items()}, **options), **inputs)

    return call


def both(function, *shapes):
    return function, function, shapes


def scattered(x, patch):
    x = x.clone()
    x[1:, ::2] = patch
    return x


def norm_of(algorithm, **options):
    return primitive("Reduction", "src", algorithm=f"norm_lp_{algorithm}", axes=[1], **options)


CASES = {
    "arithmetic": both(lambda a, b: (a + b) * a / (b * b + 1) - abs(b) ** 1.5 + (-a) ** 2, (2, 3, 4), (3, 1)),
    "power": both(lambda a, b: (a * a + 1) ** b, MATRIX, ()),
    "reused": both(lambda a: a * a + a.sum(0) * a.mean(), MATRIX),
    "views": both(lambda a: a.T.reshape((2, 6))[:, 1::2] * a[1, 2], MATRIX),
    "matmul": both(lambda a, b: a @ b, (2, 1, 3, 4), (3, 4, 2)),
    "matmul, shared weights": both(lambda a, b, c: a @ b @ c, (2, 3, 4), (4, 2), (2,)),
    "matmul, bias": (primitive("Matmul", "src weights bias"), lambda a, b, c: a @ b + c, [MATRIX, (4, 2), (1, 2)]),
    "functions": (
        lambda a: graph.exp(graph.sin(a)) + graph.log(graph.sqrt(graph.cos(a) + 2)),
        lambda a: a.sin().exp() + (a.cos() + 2).sqrt().log(),
        [MATRIX],
    ),
    "formula": (
        lambda a: graph.elementwise(lambda a: expr.where(a > 0, expr.log1p(expr.sqrt(a)), expr.tanh(expr.expm1(a))), a),
        lambda a: torch.where(a > 0, a.abs().sqrt().log1p(), a.expm1().tanh()),
        [MATRIX],
    ),
    "choices": (
        lambda a, b: graph.where(a > 0, graph.maximum(a, b), graph.minimum(a, b)),
        lambda a, b: torch.where(a > 0, a.maximum(b), a.minimum(b)),
        [MATRIX, (4,)],
    ),
    "extremes": (lambda a: a.max(0) * a.min(), lambda a: a.amax(0) * a.min(), [MATRIX]),
    "product": (primitive("Reduction", "src", algorithm="mul", axes=[1]), lambda a: a.prod(1, True), [MATRIX]),
    "norm": (norm_of("sum", p=4), lambda a: a.norm(4, 1, True), [MATRIX]),
    "norm, floor": (norm_of("power_p_max", epsilon=2), lambda a: (a * a).sum(1, True).clamp(min=2), [(6, 3)]),
    "outer": (graph.outer, torch.outer, [(3,), (2,)]),
    "update": (lambda a, b: graph.update(a, np.s_[1:, ::2], b), scattered, [MATRIX, (2,)]),
    "gather": (lambda a: graph.gather(a, [[3, 0], [3, 3]], 1), lambda a: a[:, [[3, 0], [3, 3]]], [MATRIX]),
    "pad, flip": (
        lambda a: graph.pad(a[::-1], ((1, -1), 2), 3),
        lambda a: F.pad(a.flip(0), (2, 2, 1, -1), value=3),
        [MATRIX],
    ),
    "dilate": (lambda a: graph.dilate(a, 2), lambda a: torch.stack([a, 0 * a], 1).flatten()[:-1], [(4,)]),
    "concat": (lambda a, b: graph.concat([a, b, a], 1), lambda a, b: torch.cat([a, b, a], 1), [MATRIX, (3, 1)]),
    "conv2d": (
        lambda x, w, b: graph.relu(graph.conv(x, w, b, strides=2, padding=1, groups=2)),
        lambda x, w, b: F.conv2d(x, w, b, 2, 1, groups=2).relu(),
        [IMAGE, (6, 2, 3, 3), (6,)],
    ),
    "conv3d": (graph.conv, F.conv3d, [(1, 2, 3, 4, 3), (2, 2, 2, 3, 2)]),
    "deconv": (
        primitive("DeconvForward", "src weights", strides=2),
        lambda x, w: F.conv_transpose2d(x, w.transpose(0, 1), stride=2),
        [IMAGE, (3, 4, 2, 2)],
    ),
    "linear": (graph.linear, F.linear, [MATRIX, (2, 4), (2,)]),
    "max pool 2d": (
        lambda x: graph.pool(x, "max", 3, strides=2, padding=1),
        lambda x: F.max_pool2d(x, 3, 2, 1),
        [IMAGE],
    ),
    "max pool of a relu": (
        lambda x: graph.pool(y := graph.relu(x), "max", 2) * y.sum(),
        lambda x: F.max_pool2d(x.relu(), 2, 1) * x.relu().sum(),
        [IMAGE],
    ),
    "max pool 3d": (lambda x: graph.pool(x, "max", 2), lambda x: F.max_pool3d(x, 2, 1), [(1, 2, 3, 4, 3)]),
    "average pool": (lambda x: graph.pool(x, "avg_include_padding", 2), lambda x: F.avg_pool2d(x, 2, 1), [IMAGE]),
    "lrn": (lambda x: graph.lrn(x, local_size=3, alpha=2), lambda x: F.local_response_norm(x, 3, 2), [IMAGE]),
    "softmax": (
        lambda a: graph.softmax(a, 0) * graph.log_softmax(a),
        lambda a: a.softmax(0) * a.log_softmax(1),
        [MATRIX],
    ),
    "eltwise": (
        lambda a: graph.eltwise(a, "tanh") * graph.eltwise(a, "gelu_erf") + graph.eltwise(a, "elu", 0.5),
        lambda a: a.tanh() * F.gelu(a) + F.elu(a, 0.5),
        [MATRIX],
    ),
    "batch norm": (
        primitive("BatchNormForward", "src scale shift src_1", relu=True),
        lambda x, scale, shift, y: (F.batch_norm(x, None, None, scale, shift, True) + y).relu(),
        [IMAGE, (4,), (4,), IMAGE],
    ),
    "layer norm": (graph.layer_norm, lambda x, scale: F.layer_norm(x, (4,), scale), [MATRIX, (4,)]),
    "group norm": (primitive("GroupNormForward", "src", groups=2), lambda x: F.group_norm(x, 2), [IMAGE]),
    "prelu": (primitive("PreluForward", "src weights"), lambda x, w: F.prelu(x, w[0]), [MATRIX, (1, 4)]),
    "binary": (primitive("Binary", "src_0 src_1", algorithm="mul"), torch.mul, [MATRIX, (3, 1)]),
    "sum": (
        lambda a, b: apply(pl.Sum([a.desc, b.desc], scales=[2, 3]), src_0=a, src_1=b),
        lambda a, b: 2 * a + 3 * b,
        [MATRIX] * 2,
    ),
    "resampling": (
        lambda x: apply(pl.ResamplingForward(x.desc, pl.MemoryDesc((2, 4, 10, 8), "f64"), algorithm="linear"), src=x),
        lambda x: F.interpolate(x, (10, 8), mode="bilinear"),
        [IMAGE],
    ),
    "shuffle": (primitive("ShuffleForward", "src", group_size=2), lambda x: F.channel_shuffle(x, 2), [IMAGE]),
}


@pytest.mark.parametrize("ours, torchs, shapes", CASES.values(), ids=CASES)
def test_against_pytorch_and_finite_differences(ours, torchs, shapes, tmp_path):
    rng, g = np.random.default_rng(1), graph.Graph()
    arrays = {str(i): rng.normal(size=shape) for i, shape in enumerate(shapes)}
    inputs = [g.input(name, array.shape, "f64") for name, array in arrays.items()]
    y = ours(*inputs)
    dy = rng.normal(size=y.dims)
    g.output("y", y)
    for name, gradient in zip(arrays, graph.gradients(y, inputs, g.constant(dy, "f64"))):
        g.output(name, gradient)
    g.save(tmp_path / "program")  # so every kind of operation here is saved and loaded, too
    program = graph.load(tmp_path / "program").compile(CPU)
    got = program.run(arrays)

    tensors = [torch.tensor(array, requires_grad=True) for array in arrays.values()]
    for name, want in zip(arrays, torch.autograd.grad(torchs(*tensors), tensors, torch.tensor(dy))):
        np.testing.assert_allclose(got[name], want.numpy(), 1e-5, 1e-6, strict=True)
    for name, array in arrays.items():
        step = 1e-6 * rng.normal(size=array.shape)
        above, below = (program.run(arrays | {name: array + sign * step})["y"] for sign in (1, -1))
        assert (got[name] * step).sum() == pytest.approx(((above - below) * dy).sum() / 2, rel=1e-4, abs=1e-12)


@pytest.mark.parametrize(
    "function, x, want",
    [
        (lambda x: x.max(), [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: (x**0 + x**2.5).sum(), [0, 1], [0, 2.5]),
        (lambda x: primitive("Reduction", "src", algorithm="mul", axes=[0])(x), [2, 0, 3], [0, 6, 0]),
        (lambda x: (x > 0).astype("f32").sum(), [1, 2], [0, 0]),
        (lambda x: x.astype("f16").sum() * 3, [1, 2], [3, 3]),
        (lambda x: graph.gradients((x**3).sum(), [x])[0].sum(), [1, 2], [6, 12]),
        (
            lambda x: graph.gradients(graph.pool(y := graph.relu(x[None, None]), "max", 2), [y])[0].sum() * x[0],
            [-1, -2],
            [1, 0],
        ),
        (lambda x: (x[:0] * x[:1]).sum(), [1, 2], [0, 0]),
    ],
)
def test_edges(function, x, want):
    got = compute(lambda x: graph.gradients(function(x), [x])[0], np.float32(x))
    np.testing.assert_array_equal(got, np.float32(want), strict=True)


@pytest.mark.parametrize(
    "function, error, message",
    [
        (lambda x: x * 2, pl.InvalidArgument, "needs one element"),
        (lambda x: (x > 0).sum(), pl.InvalidArgument, "floating-point"),
        (lambda x: graph.matmul(x, x, semiring="min_plus").sum(), pl.Unimplemented, "semiring is min_plus"),
        (lambda x: graph.matmul(x, x, attr=pl.Attr([pl.PostEltwise("relu")])).sum(), pl.Unimplemented, "post-ops"),
        (lambda x: graph.batch_norm(x, x[0], [1.0, 1.0]).sum(), pl.Unimplemented, "no gradient for its mean"),
    ],
)
def test_refusals(function, error, message):
    x = graph.Graph().input("x", (2, 2))
    with pytest.raises(error, match=message):
        graph.gradients(function(x), [x])
