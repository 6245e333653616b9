"""Attention: the reference against PyTorch, and each kernel against the reference."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib.cl.profiles import PROFILES, profile_engine
from primlib.runtime.scratch import ALIGNMENT
from tests import strategies
from tests.support import check, run

M = pl.MemoryDesc


@st.composite
def attentions(draw, kinds=strategies.KINDS, dtypes=("f32",), longest=150):
    batch, heads, group = (draw(st.integers(1, 2)) for _ in range(3))
    queries, keys = draw(st.integers(3, longest)), draw(st.integers(1, 2 * longest))
    depth, columns = (draw(st.sampled_from([16, 5, 24, 1])) for _ in range(2))
    shared = draw(st.sampled_from([batch, 1])), heads
    all_dims = (batch, heads * group, queries, depth), (*shared, keys, depth), (*shared, keys, columns)
    masks = strategies.broadcasts((batch, heads * group, queries, keys))
    mask = draw(st.none() | masks.flatmap(lambda dims: strategies.layouts(dims, ("f32", "u8"), kinds)))
    causal, scale = draw(st.sampled_from([False, True, "bottom_right"])), draw(st.sampled_from([None, 0.125]))
    descs = (draw(strategies.layouts(dims, dtypes, kinds)) for dims in all_dims)
    return pl.Attention(*descs, mask, M((*all_dims[0][:-1], columns), layout="any"), causal=causal, scale=scale)


@settings(max_examples=40)
@given(attentions(kinds=("plain",), longest=9))
def test_the_reference_agrees_with_pytorch(op):
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=op.descs[name].dims).astype("f4") for name in ("query", "key", "value")}
    tensors = [torch.tensor(array).expand(op.query.dims[0], -1, -1, -1) for array in arrays.values()]
    (queries, _), (keys, _) = op.query.dims[-2:], op.key.dims[-2:]
    bias = torch.zeros(queries, keys)
    if op.causal:
        seen = torch.ones(queries, keys).tril(keys - queries if op.causal == "bottom_right" else 0)
        bias = seen.log()
    if op.mask:
        arrays["mask"] = rng.integers(0, 3, op.mask.dims)
        bias = bias + torch.tensor(arrays["mask"] if op.mask.dtype == "f32" else np.where(arrays["mask"], 0, -np.inf))
    expected = torch.nn.functional.scaled_dot_product_attention(*tensors, bias.float(), scale=op.scale, enable_gqa=True)
    np.testing.assert_allclose(run(pl.PrimitiveDesc(pl.Engine("cpu"), op), **arrays)["dst"], expected, atol=2e-6)


@pytest.mark.parametrize(
    "family, impl", [("cpu_family", "panel_cpu"), ("gpu_family", "tiled_gpu"), ("cpu_family", "ref")]
)
def test_a_kernel_matches_the_reference(request, family, impl):
    @settings(max_examples=5)
    @given(attentions(dtypes=("f32", "bf16")))
    def matches(op):
        check(pl.PrimitiveDesc(request.getfixturevalue(family), op, impl=f"cl:attention:{impl}"), atol=4e-5)

    matches()


def test_one_query_with_wide_values_in_f64(opencl):
    op = pl.Attention(M((2, 1, 8), "f64"), M((1, 37, 8), "f64"), M((1, 37, 136), "f64"))
    check(pl.PrimitiveDesc(opencl, op), atol=1e-13)


def test_hidden_rows_give_zero_and_nan_stays_in_its_row(engine):
    query, keys = np.float32([[1], [np.nan], [1000], [1]]), np.float32([[1], [2]])
    mask = np.float32([[-np.inf, -np.inf], [0, 0], [0, 0], [0, -np.inf]])
    got = pl.functional.attention(query, keys, keys * 10, mask, engine=engine)
    np.testing.assert_array_equal(got, [[0], [np.nan], [20], [10]])


def test_no_keys_give_zero(engine):
    got = pl.functional.attention(np.ones((3, 4)), np.ones((0, 4)), np.ones((0, 2)), engine=engine)
    np.testing.assert_array_equal(got, np.zeros((3, 2)))


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("queries, depth", [(4096, 64), (4096, 128), (1, 128), (512, 256)])
def test_the_scores_are_never_stored(profile, queries, depth):
    op = pl.Attention(M((1, 8, queries, depth)), M((1, 2, 4096, depth)), M((1, 2, 4096, depth)))
    pd = pl.PrimitiveDesc(profile_engine(profile), op)
    _, _, splits = pd.plan.label.partition(" split ")
    if not splits:
        assert (pd.impl_name, pd.scratchpad_size) == ("cl:attention:tiled_gpu", 0)
        return
    # Work-groups share the keys of one query, and each leaves a row of sums, a peak and a total for each head.
    assert (pd.impl_name, queries) == ("cl:attention:staged_gpu", 1)
    assert pd.scratchpad_size == pytest.approx(4 * int(splits) * 8 * (depth + 2), abs=2 * ALIGNMENT)


def test_the_tiled_kernel_says_why_it_declines():
    report = pl.dispatch(profile_engine("h100"), pl.Attention(M((9, 2048)), M((9, 2048)), M((9, 8))))
    [entry] = [entry for entry in report.entries if entry.name == "cl:attention:tiled_gpu"]
    assert entry.reason.startswith("keys have 2048 elements and values 8; no block of them fits")


@pytest.mark.parametrize(
    "dims, options, message",
    [
        ([(2, 4), (3, 5), (3, 4)], {}, r"key has dims \(3, 5\); its last must be 4"),
        ([(2, 4), (3, 4), (2, 4)], {}, "value has dims"),
        ([(3, 2, 4), (2, 3, 4), (2, 3, 4)], {}, "key has 2 on dim 0; it must divide query's 3"),
        ([(4, 1, 2, 4), (2, 1, 3, 4), (2, 1, 3, 4)], {}, "it must be 1 or equal query's 4"),
        ([(2, 4), (3, 4), (3, 4), (3, 2)], {}, r"mask has dims \(3, 2\); it needs the rank of the scores \(2, 3\)"),
        ([(2, 4), (3, 4), (3, 4)], {"causal": 1}, "causal is 1"),
    ],
)
def test_a_bad_problem_is_named(dims, options, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.Attention(*map(M, dims), **options)
