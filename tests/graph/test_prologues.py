"""Norms and gates fuse into the products that read them."""

import numpy as np
import pytest

import primlib as pl
from primlib import graph

RNG = np.random.default_rng(0)
WIDTH = 64


def normal(*dims):
    return RNG.standard_normal(dims, np.float32)


def feed_forward(length):
    """A layer of Llama, with the gate and its factor from one product."""
    g = graph.Graph()
    x = g.input("x", (1, length, WIDTH))
    both = graph.linear(graph.rms_norm(x, normal(WIDTH)), graph.quantize(g, normal(192, WIDTH)))
    gated = graph.eltwise(both[..., :96], "swish", 1.0) * both[..., 96:]
    g.output("y", x + graph.linear(gated, graph.quantize(g, normal(WIDTH, 96))))
    return g


def steps(program):
    return [line for line in str(program).splitlines() if " = " in line]


def test_a_feed_forward_layer_is_two_steps(engine):
    g = feed_forward(pl.Dim("length"))
    program, unfused = g.compile(engine), g.compile(pl.Engine("cpu"), optimize=False)
    for length in 1, 5, 21:
        inputs = {"x": normal(1, length, WIDTH)}
        want = unfused.run(inputs)["y"]
        np.testing.assert_allclose(program.run(inputs)["y"], want, atol=2e-6 * abs(want).max())
    assert len(steps(program)) == 2


def two_products(rows=1, columns=1024, dtype="f32", keeps_norm=False):
    g = graph.Graph()
    normalized = graph.layer_norm(g.input("x", (rows, WIDTH), dtype), normal(WIDTH), normal(WIDTH), epsilon=0.5) * 3
    g.output("a", normalized @ normal(WIDTH, columns))
    g.output("b", graph.linear(normalized, normal(columns, WIDTH), normal(columns)))
    if keeps_norm:
        g.output("normalized", normalized)
    return g


def test_a_norm_and_what_follows_it_fuse_into_each_product():
    g, inputs = two_products(), {"x": normal(1, WIDTH)}
    program = g.compile(pl.Engine("cpu"))
    got, want = program.run(inputs), g.compile(pl.Engine("cpu"), optimize=False).run(inputs)
    assert "LayerNorm" not in str(program)
    for name in "ab":
        np.testing.assert_allclose(got[name], want[name], atol=1e-4)


@pytest.mark.parametrize("options", [{"rows": 17}, {"columns": 8}, {"dtype": "f16"}, {"keeps_norm": True}])
def test_a_norm_stays_where_fusing_gains_nothing_or_would_skip_a_rounding(options):
    assert "LayerNorm" in str(two_products(**options).compile(pl.Engine("cpu")))
