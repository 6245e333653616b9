import numpy as np
import pytest

import primlib as pl
from primlib import expr, graph
from tests.graph.programs import CPU, compute

RNG = np.random.default_rng(0)
A, B = RNG.uniform(0.5, 2, (2, 3, 4)).astype("f4"), RNG.integers(0, 3, (3, 1)).astype("f4")
TAKEN = np.array([[2, 0], [1, 1]])


def assigned(x, index, patch):
    x = x.copy()
    x[index] = patch
    return x


def root_mean_square(x, axes):
    return np.sqrt((x * x).mean(axes, keepdims=True) + 1e-5)


def standardized(x, axes):
    centred = x - x.mean(axes, keepdims=True)
    return centred / root_mean_square(centred, axes)


def of_first(function):
    return lambda a, b: function(a)


UNARY = ("exp", "log", "sqrt", "sin", "cos", "copy")
OPERATORS = [
    *(lambda a, b: a + b, lambda a, b: 2 - a, lambda a, b: B * a, lambda a, b: b / a, lambda a, b: 3 / a),
    *(lambda a, b: a**b, lambda a, b: a**2, lambda a, b: 2**b, lambda a, b: -abs(a - 1), lambda a, b: a * True),
    *(lambda a, b: a < b, lambda a, b: b <= 1, lambda a, b: b > 1, lambda a, b: b <= 1, lambda a, b: ~(a < b)),
    *(lambda a, b: (a > 1) & (b > 0), lambda a, b: (a > 1) | (b > 0), lambda a, b: (a > 1).sum()),
    *(lambda a, b: a.T, lambda a, b: a.transpose((1, -1, 0)), lambda a, b: a.T.reshape((-1, 4)), lambda a, b: a.sum()),
    *(lambda a, b: a.sum((0, 2)), lambda a, b: a.max(1), lambda a, b: a.min(-1, keepdims=True), lambda a, b: a.mean(0)),
    *(lambda a, b: b.sum(1), lambda a, b: a.sum(()), lambda a, b: a.max() * a.min() + b, lambda a, b: a[:0].sum(0)),
    *(lambda a, b: a[1], lambda a, b: a[..., ::-2], lambda a, b: a[-1, None, 1:, 2], lambda a, b: a[1, 2, 3]),
    *(lambda a, b: a[:, 5:], lambda a, b: a[:, 2:0:-1, 1::2].T, lambda a, b: a[1, 2, 3][None], lambda a, b: a[:, ::9]),
    *(lambda a, b: b.T @ a, lambda a, b: a @ a[0, 0], lambda a, b: b[:, 0] @ a, lambda a, b: b[:, 0] @ b[:, 0]),
    lambda a, b: a.reshape((2, 1, 3, 1, 2, 1, 2, 1)).transpose((6, 1, 2, 3, 4, 5, 0, 7)) + 1,
]
PAIRS = [
    *((of_first(getattr(graph, name)), of_first(getattr(np, name))) for name in UNARY),
    *((getattr(graph, name), getattr(np, name)) for name in ("minimum", "maximum", "logical_and", "logical_or")),
    (lambda a, b: graph.equal(b, b.T), lambda a, b: b == b.T),
    (lambda a, b: graph.not_equal(b, 1), lambda a, b: b != 1),
    (lambda a, b: graph.where(b, a, -1), lambda a, b: np.where(b, a, -1)),
    (graph.outer, np.multiply.outer),
    (lambda a, b: graph.fill(a.graph, (300, 300), 7), lambda a, b: np.full((300, 300), 7)),
    (lambda a, b: graph.broadcast(b, (2, 3, 2)), lambda a, b: np.broadcast_to(b, (2, 3, 2))),
    (lambda a, b: graph.flip(a, (0, 2)), lambda a, b: np.flip(a, (0, 2))),
    (lambda a, b: graph.gather(a, TAKEN, 1), lambda a, b: np.take(a, TAKEN, 1)),
    (lambda a, b: graph.gather(a, 3, -1), lambda a, b: a[..., 3]),
    (lambda a, b: graph.concat([a[0], b], 1), lambda a, b: np.concatenate([a[0], b], 1)),
    (lambda a, b: graph.pad(b, ((1, 2), 1), 9), lambda a, b: np.pad(b, ((1, 2), (1, 1)), constant_values=9)),
    (lambda a, b: graph.dilate(a[0], (2, 3)), lambda a, b: assigned(np.zeros((5, 10)), np.s_[::2, ::3], a[0])),
    (lambda a, b: graph.update(a, np.s_[1, ::-1, 1:3], b), lambda a, b: assigned(a, np.s_[1, ::-1, 1:3], b)),
    (lambda a, b: graph.update(a, np.s_[:, 1:], a[:, :2]), lambda a, b: assigned(a, np.s_[:, 1:], a[:, :2])),
    (lambda a, b: graph.softmax(a, 1), lambda a, b: np.exp(a) / np.exp(a).sum(1, keepdims=True)),
    (lambda a, b: graph.elementwise(lambda a, b: expr.tanh(a) * b, a, b), lambda a, b: np.tanh(a) * b),
    (lambda a, b: graph.rms_norm(a, b, axis=1), lambda a, b: a * b / root_mean_square(a, (1, 2))),
    (lambda a, b: graph.group_norm(a, 3, b[:, 0]) + 9, lambda a, b: standardized(a, 2) * b + 9),
    (lambda a, b: graph.layer_norm(a, None, b, axis=2) + 9, lambda a, b: standardized(a, 2) + b + 9),
    (lambda a, b: graph.pool(a, "max", 3, strides=3, ceil_mode=True), lambda a, b: np.maximum.reduceat(a, [0, 3], 2)),
    (lambda a, b: graph.deconv(a, np.ones((1, 3, 2)), strides=2), lambda a, b: a.sum(1, keepdims=True).repeat(2, 2)),
    (lambda a, b: graph.matmul(b.T, a, semiring="min_plus"), lambda a, b: (b + a).min(1, keepdims=True)),
]


@pytest.mark.parametrize("ours, numpys", [*zip(OPERATORS, OPERATORS), *PAIRS])
def test_agrees_with_numpy(ours, numpys):
    got, want = compute(ours, A, B), np.asarray(numpys(A, B))
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, 2e-6)


@pytest.mark.parametrize(
    "function, dtype",
    [
        (lambda x: x["f16"] * 0.5, "f16"),
        (lambda x: x["f16"] + x["s32"], "f16"),
        (lambda x: x["f16"] + x["bf16"], "f32"),
        (lambda x: x["f32"] + x["f64"], "f64"),
        (lambda x: x["u8"] + 1, "u8"),
        (lambda x: x["u8"] + x["s8"], "s32"),
        (lambda x: x["u8"] * 0.5, "f32"),
        (lambda x: x["s32"] / x["s32"], "f32"),
        (lambda x: x["f64"] > 0, "u8"),
        (lambda x: x["u8"].sum(), "s32"),
        (lambda x: graph.concat([x["u8"], x["f32"]]), "f32"),
    ],
)
def test_result_types(function, dtype):
    g = graph.Graph()
    inputs = {name: g.input(name, (2,), name) for name in ("f64", "f32", "f16", "bf16", "s32", "s8", "u8")}
    assert function(inputs).dtype == dtype


def test_arrays_beside_f64_keep_their_precision():
    got = compute(lambda x: x @ np.diag([0.1, 0.2]) + 0.3, np.ones((1, 2)))
    np.testing.assert_array_equal(got, np.array([[0.1, 0.2]]) + 0.3)


def test_moving_integers_keeps_all_their_bits():
    x = np.array([[2**31 - 1, -(2**31) + 1, 2**24 + 1]] * 2, "i4")
    got = compute(lambda x: graph.update(graph.copy(x).T[::-1], 0, 2**24 + 3), x)
    np.testing.assert_array_equal(got, assigned(x.T[::-1], 0, 2**24 + 3))


def test_a_quantized_primitive():
    def product(x, scale):
        weights = x.graph.constant([[1, -8], [7, 2]], "s4")
        op, attr = pl.Matmul(x.desc, weights.desc), pl.Attr(scales={"weights": pl.Quant(mask=2)})
        return graph.apply(op, attr, src=x, weights=weights, weights_scales=scale)["dst"] + 1

    np.testing.assert_array_equal(compute(product, np.float32([[1, 2]]), np.float32([2, 3])), [[31, -11]])


def test_random_is_seeded_and_new_in_each_run():
    def draws(seed):
        g = graph.Graph()
        g.output("y", graph.random(g, (4000,), seed))
        program = g.compile(CPU)
        return np.array([program.run()["y"] for _ in range(2)])

    first = draws(1)
    np.testing.assert_array_equal(first, draws(1))
    assert (first[0] != first[1]).mean() > 0.99 and (first != draws(2)).mean() > 0.99
    assert first.min() >= 0 and first.max() < 1 and abs(first.mean() - 0.5) < 0.02


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda g, x: x + np.ones(4), r"dims \(2, 3\) and \(4,\)"),
        (lambda g, x: x + graph.Graph().input("x", (3,)), "another graph"),
        (lambda g, x: graph.exp(np.ones(3)), "at least one must be a Value"),
        (lambda g, x: x + "one", "dtype <U3"),
        (lambda g, x: x + None, "dtype object"),
        (lambda g, x: g.input("x", (1,)), "neither empty nor in use"),
        (lambda g, x: g.input("y", (1,) * 9), "at most 8 dims"),
        (lambda g, x: g.state("s", (None, 3)), "only an input may have a dim of None"),
        (lambda g, x: g.input("y", 3), "sequence of integers"),
        (lambda g, x: g.constant([2**40]), "s32 holds"),
        (lambda g, x: g.state("s", (2,), initial=[1, 2, 3]), "must broadcast"),
        (lambda g, x: g.assign("s", x), "no state named 's'"),
        (lambda g, x: (g.state("s", (3,)), g.assign("s", x)), "state 's' is"),
        (lambda g, x: (g.state("s", (2, 3)), g.assign("s", x), g.assign("s", x)), "assigned already"),
        (lambda g, x: x.reshape((4, -1)), "hold the 6 elements"),
        (lambda g, x: x.transpose((0, -2)), "only once"),
        (lambda g, x: x.sum(2), "at most 1"),
        (lambda g, x: x[2], "an integer inside it"),
        (lambda g, x: x[[0, 1]], "an integer inside it"),
        (lambda g, x: x[::0], "step is not 0"),
        (lambda g, x: x[0, 0, 0], "at most 2 indices"),
        (lambda g, x: graph.cumsum(np.ones(3)), "x has type ndarray"),
        (lambda g, x: graph.gather(x, [0.5]), "must hold integers"),
        (lambda g, x: graph.update(x, 0, x), r"x has dims \(2, 3\); to broadcast to \(3,\)"),
        (lambda g, x: graph.apply(pl.Matmul(x.desc, x.T.desc), src=x), r"needs \['src', 'weights'\]"),
        (lambda g, x: graph.apply(pl.Matmul(x.desc, x.T.desc), src=x, weights=x), "describes it as 3x2"),
        (lambda g, x: graph.matmul(x, x.T, attr=pl.Attr([pl.PostSum()])), "add the two values"),
        (lambda g, x: graph.elementwise(lambda a, b: a, x), "cannot be traced"),
    ],
)
def test_refusals(build, message):
    g = graph.Graph()
    with pytest.raises(pl.InvalidArgument, match=message):
        build(g, g.input("x", (2, 3)))


def test_a_copy_of_a_graph_has_values_of_its_own():
    g = graph.Graph()
    x = g.input("x", (2,))
    g.output("y", x * np.float32([2, 3]))
    copy = g.copy()
    copy.output("z", copy.outputs["y"] + copy.inputs["x"])
    assert (len(g.nodes), len(copy.nodes), list(g.outputs)) == (1, 2, ["y"])
    assert copy.compile(CPU).run({"x": [1, 1]})["z"].tolist() == [3, 4]
    with pytest.raises(pl.InvalidArgument, match="of another graph"):
        copy.output("x", x)
