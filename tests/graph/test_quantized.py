"""Quantized constants in graphs."""

import numpy as np
import pytest

import primlib as pl
from primlib import graph

RNG = np.random.default_rng(0)


def tied_model(dtype="u4", **options):
    values, zero_points = RNG.integers(0, 8, (50, 72)), RNG.integers(0, 8, (50, 3))
    scales = RNG.choice(np.float16([0.25, 0.5, 2]), (50, 3))
    g = graph.Graph()
    table = graph.quantized(g, values, scales, zero_points, dtype=dtype)
    embedded = graph.gather(table, g.input("ids", (1, pl.Dim("length")), "s64"))
    g.output("embedded", embedded)
    g.output("logits", graph.linear(embedded, table, np.arange(50.0), **options))
    groups = np.arange(72) // 32
    return g, (values - zero_points[:, groups]) * scales[:, groups].astype(np.float32)


def test_a_tied_table_is_held_once(engine):
    g, floats = tied_model()
    weights = graph.Weights(engine)
    program = g.compile(engine, weights=weights)
    for ids in [7], [49, 0, 50, -1, 3]:
        got = program.run({"ids": np.int64([ids])})
        rows = np.array([floats[i] if 0 <= i < 50 else 0 * floats[0] for i in ids])
        np.testing.assert_array_equal(got["embedded"][0], rows)
        np.testing.assert_array_equal(got["logits"][0], rows @ floats.T + np.arange(50))
    assert weights.nbytes < 2 * floats.size // 2


def test_a_saved_graph_keeps_its_weights_and_attributes(tmp_path):
    g, _ = tied_model("s8", attr=pl.Attr(dynamic_scales=32))
    g.save(tmp_path / "tied.program")
    ids = {"ids": np.int64([[1, 2]])}
    first, second = (each.compile(pl.Engine("cpu")).run(ids) for each in (g, graph.load(tmp_path / "tied.program")))
    np.testing.assert_array_equal(first["logits"], second["logits"])


@pytest.mark.parametrize(("dtype", "levels"), [("s4", 8), ("u4", 15), ("s8", 128), ("u8", 255)])
@pytest.mark.parametrize("size", [1, 1e-9, 1e30])
def test_quantize_stays_within_a_level(dtype, levels, size):
    floats = size * RNG.standard_normal((6, 70)).astype(np.float32)
    floats[0, :32] = 0
    g = graph.Graph()
    g.output("y", g.input("x", (70, 70)) @ graph.quantize(g, floats, dtype).T)
    got = g.compile(pl.Engine("cpu")).run({"x": np.eye(70, dtype=np.float32)})["y"].T
    span = abs(floats).max() * (1 if dtype[0] == "s" else 2)
    assert abs(got - floats).max() <= 1.1 * span / levels
    assert abs(got - floats).mean() <= 0.25 * span / levels
    assert not got[0, :32].any()


def test_mxfp4_puts_the_largest_magnitude_of_a_group_from_4_to_8_and_saturates(engine):
    floats = np.zeros((3, 40), "f4")
    floats[0, :5], floats[0, 32:35] = [-7.5, 2.5, 3.5, 0.2, 0.3], np.array([4, -1.6, 0.75]) / 1024
    floats[1, :2] = 2.0**100, -(2.0**98)
    want = floats.copy()
    want[0, :5], want[0, 32:35] = [-6, 2, 4, 0, 0.5], np.array([4, -1.5, 1]) / 1024
    g = graph.Graph()
    table = graph.quantize(g, floats, "f4_e2m1")
    g.output("columns", g.input("x", (40, 40)) @ table.T)
    g.output("rows", graph.gather(table, g.input("ids", (3,), "s32")))
    got = g.compile(engine).run({"x": np.eye(40), "ids": [0, 1, 2]})
    np.testing.assert_array_equal(got["columns"].T, want)
    np.testing.assert_array_equal(got["rows"], want)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda g, w: graph.quantized(g, np.ones((4, 64), int), np.ones((2, 4))),
            r"scales has shape \(2, 4\).*\(4, 2\)",
        ),
        (lambda g, w: graph.quantized(g, np.full((1, 8), 8), np.ones((1, 1))), "s4 holds -8 to 7"),
        (lambda g, w: graph.quantize(g, [[np.nan]]), "NaN or infinity"),
        (lambda g, w: graph.linear(g.input("x", (1, 4)), w), "a last dim of 64"),
        (lambda g, w: g.input("x", (1, 4)) @ w, "summed across its groups"),
        (lambda g, w: graph.gather(w, [1], axis=1), "whole rows"),
    ],
)
def test_errors(build, message):
    g = graph.Graph()
    with pytest.raises(pl.InvalidArgument, match=message):
        build(g, graph.quantize(g, np.ones((4, 64))))
