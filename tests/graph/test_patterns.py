"""Patterns are found where they hold, and only there."""

import numpy as np
import pytest

import primlib as pl
import primlib.graph as g
from primlib import expr

DIMS = {"q": (2, 5, 4), "k": (2, 5, 4), "v": (2, 5, 3), "m": (1, 5)}


def normalized(x, axis=-1, power=2):
    centred = x - x.mean(axis, keepdims=True)
    return centred / g.sqrt((centred**power).mean(axis, keepdims=True) + 1e-3)


def attend(scores, v, axis=-1):
    return g.softmax(scores, axis) @ v


@pytest.mark.parametrize(
    "build, found",
    [
        (lambda s, v, m: attend(s, v), "Attention"),
        (lambda s, v, m: attend(m * 2 + 0.5 * s + m, v), "Attention"),
        (lambda s, v, m: attend(g.where(m > 0, s / 3, -np.inf), v), "Attention"),
        (lambda s, v, m: attend(g.where(m > 0, s / 3 + m, -np.inf), v), None),
        (lambda s, v, m: attend(g.where(m > 0, s, -np.inf) + m, v), None),
        (lambda s, v, m: attend(s, v, 1), None),
        (lambda s, v, m: attend((s + m) * 2, v), None),
        (lambda s, v, m: attend(3 / s, v), None),
        (lambda s, v, m: attend(s * m, v), None),
        (lambda s, v, m: attend(g.exp(s * 0.1), v), None),
        (lambda s, v, m: attend(g.where(m > 0, s, -1.0), v), None),
        (lambda s, v, m: attend(g.where(s > 0, m, -1e31), v), None),
        (lambda s, v, m: normalized(s) * m + 1, "LayerNorm"),
        (lambda s, v, m: m * (s * (1 / g.sqrt((s**2).mean(-1, keepdims=True) + 1e-3))), "LayerNorm"),
        (lambda s, v, m: s / g.sqrt((s * s).mean(-1, keepdims=True) + 1e-3), "LayerNorm"),
        (lambda s, v, m: s * (2 / g.sqrt((s**2).mean(-1, keepdims=True) + 1e-3)), None),
        (lambda s, v, m: s * g.sqrt((s**2).mean(-1, keepdims=True) + 1e-3), None),
        (lambda s, v, m: normalized(s, 1), None),
        (lambda s, v, m: normalized(s, power=4), None),
    ],
)
def test_a_pattern_keeps_the_result(build, found):
    graph, rng = g.Graph(), np.random.default_rng(0)
    q, k, v, m = (graph.input(name, dims) for name, dims in DIMS.items())
    graph.output("y", build(q @ k.transpose([0, 2, 1]), v, m))
    inputs = {name: rng.normal(size=dims) for name, dims in DIMS.items()} | {"m": [[1, -1, 2, 0, 0.5]]}
    fused, plain = (graph.compile(pl.Engine("cpu"), optimize=optimize) for optimize in (True, False))
    np.testing.assert_allclose(fused.run(inputs)["y"], plain.run(inputs)["y"], atol=1e-5)
    assert [name for name in ("Attention", "LayerNorm") if name in str(fused)] == [found] * bool(found)


def without_nan(weights):
    return g.elementwise(lambda w: expr.where(expr.not_equal(w, w), 0, w), weights)


@pytest.mark.parametrize(
    "weigh",
    [
        lambda s, m: g.softmax(g.where(m > -9, g.where(m > 0, s, -np.inf), -np.inf)),
        lambda s, m: g.softmax(g.where(m <= 0, -3e38, s * 0.5)),
        lambda s, m: g.softmax(g.where(m > 9, s, -3e38)),
        lambda s, m: without_nan(g.softmax(s + m)),
        lambda s, m: without_nan(g.softmax(g.where(m > 0, s, -np.inf))),
    ],
    ids=["nested", "finite", "all hidden", "guarded", "hidden and guarded"],
)
@pytest.mark.parametrize("name, poison", [("k", np.nan), ("k", np.inf), ("q", np.nan), ("v", np.nan), ("v", np.inf)])
def test_fused_attention_has_nan_only_where_the_written_one_has(weigh, name, poison):
    graph, rng = g.Graph(), np.random.default_rng(0)
    q, k, v, m = (graph.input(name, dims) for name, dims in DIMS.items())
    graph.output("y", weigh(q @ k.transpose([0, 2, 1]), m) @ v)
    inputs = {name: rng.normal(size=dims) for name, dims in DIMS.items()} | {"m": [[1, -1, 2, 0, 0.5]]}
    inputs[name][0, 1, 2] = poison  # at a hidden key
    fused, plain = (graph.compile(pl.Engine("cpu"), optimize=optimize) for optimize in (True, False))
    np.testing.assert_allclose(fused.run(inputs)["y"], plain.run(inputs)["y"], atol=1e-5)
    assert "Attention" in str(fused)
