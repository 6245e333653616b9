"""What an eltwise algorithm computes when alpha or beta is left out."""

import pickle
import warnings

import numpy as np
import pytest
import torch

import primlib as pl
from primlib import codec, graph, nn
from primlib import functional as F

X = np.float32([-4, -1, 0.5, 2, 4])
DESC = pl.MemoryDesc(X.shape)
CPU = pl.Engine("cpu")


def in_graph(function):
    g = graph.Graph()
    g.output("y", function(g.input("x", X.shape)))
    return g.compile(CPU).run({"x": X})["y"]


WAYS = {
    "functional": lambda name: F.eltwise(X, name, engine=CPU),
    "post-op": lambda name: F.eltwise(X, "linear", alpha=1, attr=pl.Attr([pl.PostEltwise(name)]), engine=CPU),
    "graph": lambda name: in_graph(lambda x: graph.eltwise(x, name)),
    "layer": lambda name: in_graph(lambda x: nn.Activation(name).forward(x, None)),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["swish", "silu", "gelu", "elu", "hardswish", "hardsigmoid"])
def test_the_defaults_are_pytorchs(way, name):
    expected = getattr(torch.nn.functional, "silu" if name == "swish" else name)
    np.testing.assert_allclose(WAYS[way](name), expected(torch.tensor(X)), 1e-5, 1e-6)


def test_the_backward_op_has_the_same_defaults():
    assert pl.EltwiseBackward(DESC, algorithm="silu").parameters == {"algorithm": "swish", "alpha": 1, "beta": 0}
    assert pl.EltwiseBackward(dst=DESC, algorithm="elu_use_dst_for_bwd").alpha == 1


@pytest.mark.parametrize(("name", "alpha"), [("swish", 0), ("elu", 0.0), ("hardswish", 0.25), ("hardsigmoid", 0)])
def test_a_given_alpha_keeps_its_meaning_and_is_stored(name, alpha):
    for made in pl.PostEltwise(name, alpha), pl.EltwiseForward(DESC, algorithm=name, alpha=alpha):
        for each in made, pickle.loads(pickle.dumps(made)), codec.decode(codec.encode(made), pl):
            assert (each.alpha, each.beta) == (alpha, 0)
            assert type(each.beta) is float


@pytest.mark.parametrize(
    ("name", "given", "missing"),
    [
        ("clip", {}, "alpha and beta"),
        ("clip_v2", {"alpha": -1}, "beta"),
        ("pow", {"beta": 2}, "alpha"),
        ("pow", {"alpha": 1}, "beta"),
        ("linear", {"beta": 1}, "alpha"),
        ("clip", {"beta": 6}, None),
        ("linear", {"alpha": 0}, None),
        ("relu", {}, None),
    ],
)
def test_a_constant_without_a_usual_value_warns_once(name, given, missing):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pl.PrimitiveDesc(CPU, pl.EltwiseForward(DESC, algorithm=name, **given)).backward()
    assert [str(each.message).rpartition("missing ")[2] for each in caught] == ([missing] if missing else [])
    assert {each.filename for each in caught} <= {__file__}
