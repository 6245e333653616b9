"""The kernels of attention's gradient, and of its dropout, against the reference."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check, run

D = pl.MemoryDesc


def inputs(op):
    """Random inputs. The mask hides every key from the first query, and gives the second equal, huge scores."""
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=op.descs[name].dims) for name in ("query", "key", "value")}
    if op.mask:
        arrays["mask"] = rng.normal(size=op.mask.dims)
        arrays["mask"][..., 0, :] = -np.inf
        arrays["mask"][..., 1, :] = np.finfo("f4").min
    if op.state:
        arrays["state"] = np.array([-5, 2**40 + 1 if op.state.dtype == "s64" else -7])
    if isinstance(op, pl.AttentionBackward):
        forward = pl.Attention(op.query, op.key, op.value, op.mask, op.dst, op.state, **op.parameters)
        arrays |= run(pl.PrimitiveDesc(pl.Engine("cpu"), forward), **arrays)
        arrays["diff_dst"] = rng.normal(size=op.dst.dims)
    return arrays


def with_everything(queries, keys):
    """Grouped heads, a batch that shares its keys, a mask with a gradient, a causal mask and dropout."""
    descs = D((2, 4, queries, 10), "f32", "acbd"), D((1, 2, keys, 10), "f32", "abdc"), D((1, 2, keys, 12))
    mask = D((2, 1, queries, keys))
    op = pl.Attention(*descs, mask, state=D((2,), "s64"), causal="bottom_right", dropout=0.25, sequence=3)
    return op, op.backward("data").with_tensors({"diff_mask": D(op.score_dims)})


def test_the_fast_kernels_with_every_option(opencl):
    for op in with_everything(128, 95):
        pd = pl.PrimitiveDesc(opencl, op)
        assert not pd.impl_name.endswith(":ref")
        check(pd, rtol=1e-5, atol=2e-5, **inputs(op))


def test_the_generic_kernels_with_every_option(cpu_family):
    for op in with_everything(5, 7):
        check(pl.PrimitiveDesc(cpu_family, op, impl="cl:attention:ref"), rtol=1e-5, atol=1e-5, **inputs(op))


def test_all_batches_and_lengths_share_their_sources(opencl):
    batch, queries, keys = map(pl.Dim, ("batch", "queries", "keys"))
    shared = D((batch, 1, keys, 8), "bf16")
    op = pl.Attention(D((batch, 2, queries, 8), "bf16"), shared, shared, causal=True).backward("data")
    sources = set()
    for sizes in (1, 1, 1), (3, 150, 83), (2, 21, 150):
        pd = pl.PrimitiveDesc(opencl, op.at(dict(zip(("batch", "queries", "keys"), sizes))))
        check(pd, rtol=2**-7, atol=1e-5, **inputs(pd.op))
        sources.add(tuple(pd.sources))
    assert len(sources) == 1


def test_keys_that_no_query_attends_to_get_a_gradient_of_0(cpu_family):
    op = pl.Attention(D((2, 0, 8)), D((2, 5, 8)), D((2, 5, 8))).backward("data")
    got = run(pl.PrimitiveDesc(cpu_family, op), **inputs(op))
    assert not got["diff_key"].any() and not got["diff_value"].any()


def test_the_scratch_grows_with_the_queries_alone(opencl):
    heads = D((8, 2**16, 64))
    op = pl.Attention(heads, heads, heads).backward("data")
    assert pl.PrimitiveDesc(opencl, op).chosen_plan.scratch == 3 * 4 * 8 * 2**16


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"dropout": 0.5}, "dropout is 0.5; it needs a state"),
        ({"dropout": 2}, "dropout is 2; a probability must be from 0 to 1"),
        ({"state": D((2,))}, "state is 2:f32:a; it must be two s32 or two s64"),
        ({"diff_mask": D((1, 3))}, r"diff_mask has dims \(1, 3\); the other arguments need \(2, 3\)"),
    ],
)
def test_a_wrong_problem_is_refused(parameters, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.AttentionBackward(D((2, 4)), D((3, 4)), D((3, 5)), **parameters)
