"""A table of embeddings that is also the weights of a product is held once."""

import numpy as np
import pytest

import primlib as pl
from primlib import graph

TABLE = np.random.default_rng(0).integers(-4, 5, (1030, 64)).astype("f4")
IDS = np.array([[1029, 0, 517, -1]], "i4")


def run_model(engine, weights, form, dtype="f32"):
    """The bytes of a program's weights, after checking its results."""
    g = graph.Graph()
    table = g.constant(TABLE, dtype)
    x = graph.gather(table, g.input("ids", (1, pl.Dim("tokens")), "s32")).astype("f32")
    g.output("x", x)
    if form == "linear":
        g.output("y", graph.linear(x[0], table)[None])
    else:
        g.output("y", x @ g.constant(weights.T, dtype))
    held = graph.Weights(engine)
    program = g.compile(engine, weights=held)
    got = program.run({"ids": IDS})
    want = TABLE[IDS] * (IDS >= 0)[..., None]
    np.testing.assert_array_equal(got["x"], want)
    np.testing.assert_array_equal(got["y"], want @ weights.T)
    return held.nbytes


@pytest.mark.parametrize(("form", "dtype", "size"), [("matmul", "f32", 4), ("linear", "f16", 2)])
def test_a_tied_table_is_held_once(opencl, form, dtype, size):
    assert run_model(opencl, TABLE, form, dtype) < 1.1 * size * TABLE.size


def test_weights_that_differ_in_one_element_stay_apart():
    weights = TABLE.copy()
    weights[517, 63] += 1
    assert run_model(pl.Engine("cpu"), weights, "matmul") == 2 * TABLE.nbytes
