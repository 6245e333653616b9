"""One program at many sizes."""

from dataclasses import replace

import numpy as np
import pytest

import primlib as pl
from primlib import graph
from primlib.graph.runtime import runner
from primlib.planning.require import require, require_layouts
from tests.graph.programs import CPU, allocations, at, operations

BATCH, LENGTH = pl.Dim("batch"), pl.Dim("length", max=512)
RNG = np.random.default_rng(0)
WIDTH, HEADS = 256, 4


def attention_block(x, weights, softmax, sqrt):
    """Self-attention, a residual and a layer norm, written out with what values and arrays have in common."""
    batch, length, _ = x.dims if isinstance(x, graph.Value) else x.shape
    query, key, value = ((x @ w).reshape([batch, length, HEADS, -1]).transpose([0, 2, 1, 3]) for w in weights[:3])
    heads = softmax(query @ key.transpose([0, 1, 3, 2]) / 8) @ value
    y = x + heads.transpose([0, 2, 1, 3]).reshape([batch, -1, WIDTH]) @ weights[3]
    centred = y - y.mean(-1, keepdims=True)
    return centred / sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def numpy_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_an_attention_block_runs_at_five_sizes_on_one_copy_of_its_weights(engine):
    weights, g = RNG.normal(0, WIDTH**-0.5, (4, WIDTH, WIDTH)).astype("f4"), graph.Graph()
    g.output("y", attention_block(g.input("x", (BATCH, LENGTH, WIDTH)), weights, graph.softmax, graph.sqrt))
    g.compile(engine)  # the first use of a kernel may allocate for a self-check
    with allocations(engine) as packed:
        program = g.compile(engine)
    with allocations(engine) as grown:
        for batch, length in (2, 9), (1, 1), (3, 5), (1, 16), (2, 7), (2, 9):
            x = RNG.normal(size=(batch, length, WIDTH)).astype("f4")
            want = attention_block(x.astype("f8"), weights, numpy_softmax, np.sqrt)
            np.testing.assert_allclose(program.run({"x": x})["y"], want, atol=2e-5)
    assert sum(packed) == weights.nbytes
    assert max(grown) < weights[0].nbytes / 2  # only the arena, the input and the output
    assert {"Attention", "LayerNormForward"} <= set(operations(program))


def assigned(x, index, patch):
    x = x.copy()
    x[index] = patch
    return x


def dims(x):
    return x.dims if isinstance(x, graph.Value) else x.shape


TABLE = np.arange(512 * 4, dtype="f4").reshape(512, 4) / 100
SAME = [
    *(lambda x: x.reshape([-1, 4]), lambda x: x.reshape([dims(x)[0], -1]), lambda x: x.T.reshape([2, -1])),
    *(lambda x: x.reshape([dims(x)[1] * 2, dims(x)[0], 2]), lambda x: x[:, 1:].reshape([-1]), lambda x: x[:, -1]),
    *(lambda x: x[0, ::2], lambda x: x[::-1, ::-2], lambda x: x[:, -2:], lambda x: x[:, :2], lambda x: x[:, 1:-1]),
    *(lambda x: x[:, dims(x)[1] // 2 :], lambda x: x[:, :1000], lambda x: x[:, 2:1], lambda x: x[:, -2::-1]),
    *(lambda x: x.mean(1), lambda x: x.sum((0, 2)), lambda x: x.max(), lambda x: (x > 0).sum(1)),
    *(lambda x: x / dims(x)[1], lambda x: dims(x)[0] - x, lambda x: (x > 0).sum() * x.size, lambda x: x - x[:1]),
    *(lambda x: x @ x.transpose([0, 2, 1]), lambda x: x.transpose([0, 2, 1]) @ x),
]
PAIRS = [
    (lambda x: x + x.graph.constant(TABLE)[:LENGTH], lambda x: x + TABLE[: x.shape[1]]),
    (lambda x: graph.concat([x, x[:, :1], -x], 1), lambda x: np.concatenate([x, x[:, :1], -x], 1)),
    (lambda x: graph.update(x, np.s_[:, -1], x[:, 0]), lambda x: assigned(x, np.s_[:, -1], x[:, 0])),
    (lambda x: graph.pad(x, [0, (1, 2), 0]), lambda x: np.pad(x, [(0, 0), (1, 2), (0, 0)])),
    (lambda x: graph.dilate(x[0, :, 0], 2), lambda x: np.stack([x[0, :, 0], 0 * x[0, :, 0]], 1).ravel()[:-1]),
    (lambda x: graph.gather(x.graph.constant(TABLE), x > 0), lambda x: TABLE[(x > 0).astype(int)]),
    (lambda x: graph.fill(x.graph, (BATCH, 2), LENGTH), lambda x: np.full((len(x), 2), x.shape[1])),
    (lambda x: graph.broadcast(x[0, 0], (LENGTH, 4)), lambda x: np.broadcast_to(x[0, 0], x.shape[1:])),
    (lambda x: graph.softmax(x, 1), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
    (lambda x: graph.outer(x[0, :, 0], x[:, 0, 0]), lambda x: np.outer(x[0, :, 0], x[:, 0, 0])),
    (lambda x: graph.pool(x.T, "max", 1, strides=2), lambda x: x.T[..., ::2]),
    (lambda x: graph.conv(x.T[:, :1], np.ones((1, 1, 1)), strides=2), lambda x: x.T[:, :1, ::2]),
    (lambda x: graph.random(x.graph, x.dims) < 1, lambda x: np.ones_like(x)),
]


@pytest.mark.parametrize("ours, numpys", [*zip(SAME, SAME), *PAIRS])
def test_an_operation_agrees_with_numpy_at_each_size(ours, numpys):
    g = graph.Graph()
    g.output("y", y := ours(g.input("x", (BATCH, LENGTH, 4))))
    program = g.compile(CPU)
    for batch, length in (3, 5), (1, 2), (4, 8):
        x = RNG.normal(size=(batch, length, 4)).astype("f4")
        got, want = program.run({"x": x})["y"], np.asarray(numpys(x))
        assert got.shape == want.shape == at(y.dims, {"batch": batch, "length": length})
        np.testing.assert_allclose(got, want, 1e-5, 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (x @ w).mean(1),
        lambda x, w: graph.softmax(x @ x.transpose([0, 2, 1]) / x.dims[1]) @ x * w[0],
        lambda x, w: graph.concat([x[:, ::2], x[:, -1:], graph.pad(x[:, ::-1], [0, 1, 0])], 1) * w[1],
        lambda x, w: graph.update(x, np.s_[:, 1:], w[0]).reshape([-1, 2]).max(0),
        lambda x, w: graph.layer_norm(x, w[0]) - graph.dilate(x, [1, 2, 1]).mean(),
        lambda x, w: graph.pool(graph.relu(graph.conv(x.transpose([0, 2, 1]), w[:, :, None])), "max", 2, strides=2),
        lambda x, w: graph.linear(x.reshape([-1, 4]), w, w[0]),
    ],
)
def test_gradients_equal_those_of_a_graph_of_fixed_sizes(function):
    def program(*dims):
        g = graph.Graph()
        x, w = g.input("x", (*dims, 4)), g.input("w", (4, 4))
        dx, dw = graph.gradients(graph.sin(function(x, w)).mean(), [x, w])
        g.output("dx", dx)
        g.output("dw", dw)
        return g.compile(CPU)

    general = program(BATCH, LENGTH)
    for sizes in (1, 2), (3, 5):
        inputs = {"x": RNG.normal(size=(*sizes, 4)), "w": RNG.normal(size=(4, 4))}
        got = general.run(inputs)
        for name, want in program(*sizes).run(inputs).items():
            np.testing.assert_allclose(got[name], want, 1e-4, 1e-6, strict=True)


@pytest.mark.parametrize("typical", [1, 5])
def test_operands_of_fixed_dims_may_have_symbolic_strides(typical):
    g, weights = graph.Graph(), RNG.integers(-2, 3, (2, 2)).astype("f4")
    a, column = g.input("a", (1, 2)), g.input("x", (2, LENGTH))[:, 0]
    op, attr = pl.Matmul(a.desc, pl.MemoryDesc((2, 2))), pl.Attr(scales={"weights": pl.Quant(mask=2)})
    g.output("scaled", graph.apply(op, attr, src=a, weights=g.constant(weights), weights_scales=column)["dst"])
    g.output("fused", a @ weights + column)
    x = RNG.integers(1, 9, (2, 3))
    got = g.compile(CPU, typical={"length": typical}).run({"a": [[1, 2]], "x": x})
    np.testing.assert_array_equal(got["scaled"], [[1, 2]] @ weights * x[:, 0])
    np.testing.assert_array_equal(got["fused"], [[1, 2]] @ weights + x[:, 0])


def doubling(engine=CPU, **options):
    g = graph.Graph()
    x = g.input("x", (None, 2))
    g.output("y", graph.softmax(graph.softmax(x * 0)) * 4 * x[:, ::-1])
    return g.compile(engine, **options)


def test_empty_inputs_parts_and_padding(engine):
    program = doubling(engine)
    assert program.run({"x": np.zeros((0, 2))})["y"].shape == (0, 2)
    program.set("x", [[1], [2]], pad=True)
    program.execute()
    program.set("x", np.zeros((9, 2)))
    assert program.read("y").tolist() == [[0, 2], [0, 4]] and program.read("y", (-1, 1)) == 4


def test_the_arena_only_grows_and_old_sizes_still_run(monkeypatch):
    monkeypatch.setattr(runner, "MAX_BINDINGS", 3)
    program, arena_sizes = doubling(), []
    for rows in 100, 10, 1000, 100, 20, 30, 10:
        x = RNG.integers(-9, 9, (rows, 2))
        np.testing.assert_array_equal(program.run({"x": x})["y"], 2 * x[:, ::-1])
        arena_sizes.append(program.arena_size)
    assert arena_sizes[0] == arena_sizes[1] < arena_sizes[2] == arena_sizes[-1] == program.live_size
    assert [binding.sizes for binding in program._runner.bindings.values()] == [
        {"_x_0": n} for n in (100, 10, 1000, 20, 30)
    ]
    with allocations(CPU) as sizes:
        program.run({"x": np.zeros((500, 2))})
    assert sizes == []


def test_the_listing_is_symbolic_and_the_profile_is_not():
    g = graph.Graph()
    g.output("y", g.input("x", (BATCH, LENGTH))[:, -1] / LENGTH)
    program = g.compile(CPU, typical={"batch": 8})
    assert str(program).splitlines()[:2] == [
        "'y' [batch]:f32:a = Map(src_0='x'+[4*length-4], src_1=[length:f32])  # cpu:map:ref",
        "implementations and layouts were chosen at batch=8, length=64",
    ]
    program.set("x", np.ones((2, 3)))
    assert program.profile().steps[0].operation.startswith("'y' 2:f32:a = Map(src_0='x'+8, ")


def test_packed_weights_serve_an_image_that_would_have_chosen_others(cpu_family):
    g, weights = graph.Graph(), RNG.integers(-1, 2, (64, 64, 3, 3)).astype("f4")
    g.output("y", graph.conv(g.input("x", (1, 64, LENGTH, LENGTH)), weights, padding=1))
    program, x = g.compile(cpu_family), RNG.integers(-2, 3, (1, 64, 1, 1)).astype("f4")
    with allocations(cpu_family) as sizes:
        np.testing.assert_allclose(program.run({"x": x})["y"].ravel(), weights[:, :, 1, 1] @ x.ravel(), atol=1e-3)
    assert "ConvForward(winograd" in program.profile().steps[1].operation and max(sizes) < weights.nbytes


def test_a_choice_is_pinned_until_its_layouts_would_make_a_size_slow(monkeypatch):
    def fast(name, weights, rows):
        def planner(op, attr, device):
            require(op.src.dims[0] in rows, f"src has {op.src.dims[0]} rows")
            return generic.planner(op.with_descs(require_layouts(op, attr, weights=weights)), attr, device)

        return replace(generic, name=name, planner=planner, is_generic=False)

    g, weights = graph.Graph(), RNG.integers(-2, 3, (4, 4)).astype("f4")
    g.output("y", g.input("x", (BATCH, 4)) @ weights)
    (generic,) = CPU.backend.implementations(g.nodes[0].op)
    offered = [fast("few", "ab", [2, 4]), fast("many", "ab", range(4, 100)), fast("one", "ba", [1]), generic]
    monkeypatch.setattr(type(CPU.backend), "implementations", lambda self, op: offered)
    program, chosen = g.compile(CPU), {}
    for rows in 1, 2, 3, 4:
        x = RNG.integers(-2, 3, (rows, 4))
        np.testing.assert_array_equal(program.run({"x": x})["y"], x @ weights)
        chosen[rows] = program.profile().steps[0].implementation
    assert chosen == {1: "one", 2: "few", 3: generic.name, 4: "many"}
    assert str(program).splitlines()[2:-1] == ["they were chosen again at batch=1, where many declines: src has 1 rows"]


@pytest.mark.parametrize(
    "build, error, message",
    [
        (lambda g, x: x.reshape([-1, 8]), pl.NeedsFixedSize, "not a multiple of 8 at every size"),
        (lambda g, x: graph.pool(x.T, "max", 2, ceil_mode=True), pl.NeedsFixedSize, "ceil_mode needs an image"),
        (lambda g, x: range(x.dims[0]), pl.NeedsFixedSize, "needs a fixed size for batch"),
        (lambda g, x: x + g.input("y", (None, 4)), pl.InvalidArgument, "equal only if they use the same Dim"),
        (lambda g, x: x[:, 512], pl.InvalidArgument, "an integer inside it"),
        (lambda g, x: g.input("y", (pl.Dim("length"),)), pl.InvalidArgument, "have one name"),
        (lambda g, x: g.state("s", (BATCH,)), pl.InvalidArgument, "its dims must be fixed"),
        (lambda g, x: (x * pl.Dim("n"), g.compile(CPU)), pl.InvalidArgument, r"no input decides the size of Dim\('n'"),
        (lambda g, x: g.compile(CPU, typical={"n": 2}), pl.InvalidArgument, "no Dim named 'n'"),
        (lambda g, x: g.compile(CPU, typical={"length": 600}), pl.InvalidArgument, "at most 512"),
        (lambda g, x: (g.output("y", x[:, 99]), g.compile(CPU)), pl.InvalidArgument, "typical sizes .*typical="),
    ],
)
def test_refusals_of_a_graph(build, error, message):
    g = graph.Graph()
    with pytest.raises(error, match=message):
        build(g, g.input("x", (BATCH, LENGTH, 4)))


@pytest.mark.parametrize(
    "x, y, message",
    [
        ((2, 5), (3,), "'y' has dims .* 3 must be 2, as the other dims give batch=2"),
        ((2, 513), (2,), "'x': .*length is 513; it must be at most 512"),
        ((2,), (2,), r"'x': .*needs the rank of \(batch, length\)"),
        ((2, 2), (2,), "cannot run at batch=2, length=2: in 'head', a slice .* takes 3 elements .* which has 2"),
        ((2, 3), (2,), "cannot run at batch=2, length=3: .*negative"),
    ],
)
def test_refusals_of_a_run_leave_the_program_usable(x, y, message):
    g = graph.Graph()
    rows = g.input("x", (BATCH, LENGTH))
    with g.scope("head"):
        g.output("z", rows[:, :3] + g.input("y", (BATCH,))[:, None])
    g.output("peaks", graph.pool(rows[:, None], "max", 5))
    program = g.compile(CPU)
    with pytest.raises(pl.InvalidArgument, match=message):
        program.run({"x": np.ones(x), "y": np.ones(y)})
    assert program.run({"x": np.ones((1, 5)), "y": [2]})["z"].tolist() == [[3, 3, 3]]
