"""Attention over a cache: the reference against PyTorch, and the kernels against the reference."""

import numpy as np
import pytest
import torch

import primlib as pl
from primlib import graph
from tests.support import check, run

D = pl.MemoryDesc
CPU = pl.Engine("cpu")


def problem(tokens, depth=16, columns=16, pairs=0, cache="f32", extras=False, batch=6, capacity=300, **parameters):
    """Six query heads over two heads of keys. The `extras` are a mask and sinks."""
    new = D((batch, tokens, 6, depth)), D((batch, tokens, 2, depth)), D((batch, tokens, 2, columns))
    caches = D((batch, 2, capacity, depth), cache), D((batch, 2, capacity, columns), cache)
    table = D((300, pairs)) if pairs else None
    mask, sinks = (D((1, 6, tokens, capacity)), D((6,))) if extras else (None, None)
    return pl.CachedAttention(*new, *caches, D((batch,), "s32"), table, table, mask, sinks, **parameters)


def inputs(op, lengths):
    """Multiples of 1/4, so that turned keys are exact in f16. The rows of the caches that are not filled hold NaN."""
    rng = np.random.default_rng(0)
    outputs = [output.name for output in op.outputs]
    arrays = {name: rng.integers(-4, 5, desc.dims) / 4 for name, desc in op.descs.items() if name not in outputs}
    for sequence, length in enumerate(lengths):
        arrays["key_cache"][sequence, :, max(0, length) :] = np.nan
        arrays["value_cache"][sequence, :, max(0, length) :] = np.nan
    return arrays | {"lengths": np.array(lengths)}


@pytest.mark.parametrize("window", [None, 4])
def test_the_reference_agrees_with_pytorch(window):
    op = problem(5, columns=8, batch=1, window=window)
    arrays = inputs(op, [7])
    got = run(pl.PrimitiveDesc(CPU, op), **arrays)

    query, key, value = (torch.tensor(arrays[name]).transpose(1, 2) for name in ("query", "key", "value"))
    keys = torch.cat([torch.tensor(arrays["key_cache"][:, :, :7]), key], 2)
    values = torch.cat([torch.tensor(arrays["value_cache"][:, :, :7]), value], 2)
    visible = torch.ones(5, 12, dtype=torch.bool).tril(7).triu(8 - (window or 12))
    want = torch.nn.functional.scaled_dot_product_attention(query, keys, values, visible, enable_gqa=True)
    np.testing.assert_allclose(got["dst"], want.transpose(1, 2), atol=1e-6)
    np.testing.assert_array_equal(got["next_key_cache"][:, :, :12], keys)
    np.testing.assert_array_equal(got["next_value_cache"][:, :, :12], values)


FEATURES = {
    "f16 cache": {"depth": 32, "pairs": 16, "cache": "f16"},
    "all the rest": {"columns": 24, "pairs": 4, "interleaved": True, "extras": True, "window": 40, "soft_cap": 1.5},
}


@pytest.mark.parametrize("tokens", [1, 27])
@pytest.mark.parametrize("features", FEATURES)
def test_kernels_at_lengths_inside_and_outside_the_cache(opencl, tokens, features):
    op = problem(tokens, **FEATURES[features])
    pd = pl.PrimitiveDesc(opencl, op)
    assert not pd.is_generic
    for lengths in [0, 31, 32, 150, 299, 290], [300, -1, -5, 2**31 - 1, -(2**31), 273]:
        check(pd, atol=2e-6, **inputs(op, lengths))


@pytest.mark.parametrize("tokens", [1, 3])
def test_a_cache_of_bytes_rounds_to_even_and_saturates(engine, tokens):
    op = problem(tokens, cache="s8", batch=1, capacity=40, scale=2**-8)
    arrays = {name: np.nan_to_num(4 * array) for name, array in inputs(op, [35]).items()} | {"lengths": np.array([35])}
    arrays |= {name: arrays[name].astype(np.int8) for name in ("key_cache", "value_cache")}
    arrays["key"][0, 0, 0, :6] = arrays["value"][0, 0, 0, :6] = [0.5, 1.5, -2.5, 127.5, -300, 3.25]
    pd = pl.PrimitiveDesc(engine, op)
    check(pd, atol=2e-5, **arrays)
    got = run(pd, **arrays)
    for name in "next_key_cache", "next_value_cache":
        assert list(got[name][0, 0, 35, :6]) == [0, 2, -2, 127, -128, 3]


def test_the_generic_kernel(opencl):
    op = problem(3, **FEATURES["all the rest"] | {"depth": 9, "columns": 35, "pairs": 3})
    pd = pl.PrimitiveDesc(opencl, op, impl="cl:cached_attention:ref")
    check(pd, atol=2e-6, **inputs(op, [0, 100, 298, 300, -1, 2**31 - 1]))


def test_a_token_that_does_not_fit_gives_zeros_and_is_not_stored():
    op = problem(2, batch=1, capacity=4)
    arrays = inputs(op, [3])
    got = run(pl.PrimitiveDesc(CPU, op), **arrays)
    assert got["dst"][0, 0].any()
    assert not got["dst"][0, 1].any()
    np.testing.assert_array_equal(got["next_value_cache"][0, :, :3], arrays["value_cache"][0, :, :3])
    np.testing.assert_array_equal(got["next_value_cache"][0, :, 3], arrays["value"][0, 0])


def test_a_program_keeps_its_cache_in_place_and_any_split_of_the_tokens_gives_the_same(engine):
    g = graph.Graph()
    x = g.input("x", (1, pl.Dim("tokens"), 4, 16))
    caches = [g.state(name, (1, 1, 80, 16), "f16") for name in ("keys", "values")]
    y, keys, values = graph.cached_attention(x[:, :, :2], x[:, :, 2:3], x[:, :, 3:], *caches, g.input("n", (1,), "s32"))
    g.assign("keys", keys)
    g.assign("values", values)
    g.output("y", y)
    program = g.compile(engine)
    assert "Reorder" not in str(program)

    data = np.random.default_rng(0).normal(size=(1, 70, 4, 16))
    parts = [program.run({"x": data[:, start:end], "n": [start]})["y"] for start, end in ((0, 40), (40, 69), (69, 70))]
    whole = g.compile(CPU).run({"x": data, "n": [0]})["y"]
    np.testing.assert_allclose(np.concatenate(parts, 1), whole, atol=2e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"query": D((6, 1, 5, 16)), "dst": None}, "key has 2 heads; they must divide query's 5"),
        ({"lengths": D((6,))}, "lengths is f32; it must be s32"),
        ({"cos": D((300, 8))}, "give both or neither"),
        ({"cos": D((299, 8)), "sin": D((299, 8))}, "cos has 299 rows; it needs one for each of the cache's 300"),
        ({"cos": D((300, 9)), "sin": D((300, 9))}, "cos has 9 pairs"),
        ({"next_key_cache": D((6, 2, 300, 16), "f16")}, "next_key_cache is f16; it needs the type of key_cache"),
        ({"window": 0}, "window is 0"),
        ({"soft_cap": 0.0}, "soft_cap is 0.0; it must be positive"),
    ],
)
def test_errors(changes, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.CachedAttention(**problem(1).descs | changes)
