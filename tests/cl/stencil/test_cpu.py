"""The CPU's kernels for pooling and LRN."""

import numpy as np
import pytest
from hypothesis import assume, given, settings

import primlib as pl
from tests.cl.cpus import imbalance, planned_for
from tests.cl.plans import check_with_workspace
from tests.strategies import lrns, pools, with_attrs
from tests.support import check

POOL, LRN = "cl:pool:vector_cpu", "cl:lrn:vector_cpu"
RESNET = {"kernel": 3, "strides": 2, "padding": 1}
ODDS = {-np.inf: 0.5, np.nan: 0.004, np.inf: 0.046, -1: 0.2, -3e38: 0.25}


def taken(engine, op, attr=None, *, impl):
    pd = pl.PrimitiveDesc(engine, op, attr)
    assume(pd.impl_name == impl)
    return pd


def extremes(dims):
    return np.random.default_rng(0).choice(list(ODDS), dims, p=list(ODDS.values()))


def max_pool(dims, layout, dtype="f32", **window):
    return pl.PoolForward(pl.MemoryDesc(dims, dtype, layout), algorithm="max", training=True, **window)


@settings(max_examples=8)
@given(with_attrs(pools(ranks=(2, 1))))
def test_pooling_matches_reference(cpu_family, problem):
    check_with_workspace(taken(cpu_family, *problem, impl=POOL), rtol=1e-6, atol=1e-5)


@settings(max_examples=3)
@given(lrns())
def test_lrn_matches_reference(cpu_family, op):
    check_with_workspace(taken(cpu_family, op, impl=LRN), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "op",
    [
        max_pool((2, 2, 9, 70), "abx", **RESNET),
        max_pool((1, 36, 7, 41), "axb", **RESNET),  # rows so long that a tile takes two
        max_pool((2, 20, 9, 8), "aBx8b", "bf16", **RESNET),
        max_pool((4, 9, 7, 7), "abx", kernel=7),
        max_pool((2, 40, 1, 67), "abx", kernel=(1, 67)),
        max_pool((4, 21, 3, 3), "axb", kernel=3),
        pl.PoolForward(pl.MemoryDesc((2, 6, 9, 8), "f16", "axb"), algorithm="max", **RESNET),
    ],
    ids=lambda op: str(op.src),
)
def test_maximum_of_nan_infinity_and_ties(cpu_family, op):
    got = check(pl.PrimitiveDesc(cpu_family, op, impl=POOL), src=extremes(op.src.dims))["dst"].astype("f4")
    assert np.isnan(got).any() and not np.isnan(got).all()


def test_a_tile_that_meets_nan_adds_to_dst_once(cpu_family):
    op = max_pool((2, 8, 9, 8), "axb", kernel=2)
    src = np.where(np.isnan(extremes(op.src.dims)), np.nan, 1)
    check(pl.PrimitiveDesc(cpu_family, op, pl.Attr([pl.PostSum()]), impl=POOL), src=src)


@pytest.mark.parametrize(("layout", "algorithm"), [("abx", "max"), ("axb", "avg_exclude_padding")])
def test_global_pooling_both_ways(cpu_family, layout, algorithm):
    op = pl.PoolForward(pl.MemoryDesc((2, 19, 5, 7), "f32", layout), algorithm=algorithm, kernel=(5, 7), training=True)
    pd = pl.PrimitiveDesc(cpu_family, op, pl.Attr([pl.PostBinary("add", pl.MemoryDesc((1, 19, 1, 1)))]), impl=POOL)
    assert pd.backward().impl_name == POOL
    check(pd, rtol=1e-6, atol=1e-6)
    check_with_workspace(pd.backward(), rtol=1e-6)


@pytest.mark.parametrize("layout", ["abx", "axb"])
def test_average_of_a_large_image_stays_accurate(cpu_family, layout):
    op = pl.PoolForward(pl.MemoryDesc((1, 2, 300, 300), "f32", layout), algorithm="avg_include_padding", kernel=300)
    src = np.full(op.src.dims, 0.1)
    src[0, 1, 5, 5] = np.inf
    check(pl.PrimitiveDesc(cpu_family, op, impl=POOL), src=src, rtol=1e-6)


@pytest.mark.parametrize(("lanes", "layout", "misalign"), [(4, "abx", 0), (16, "axb", 0), (16, "abx", 1)])
def test_other_vector_widths_with_streaming_stores(cpu_family, lanes, layout, misalign):
    pool = max_pool((2, 16, 5, 64), layout, **RESNET)
    lrn = pl.LrnForward(pl.MemoryDesc((2, 16, 16), "f32", layout), alpha=3, training=True)
    for op, impl in [(pool, POOL), (pool.backward("data"), POOL), (lrn.backward("data"), LRN)]:
        pd = planned_for(cpu_family, op, impl=impl, lanes=lanes, cache=1)
        assert "_stream" in pl.Primitive(pd).source
        check_with_workspace(pd, rtol=1e-5, atol=1e-5, misalign=misalign)


@pytest.mark.parametrize("layout", ["abx", "axb"])
def test_the_batch_is_a_launch_argument(cpu_family, layout):
    def source(batch):
        return pl.Primitive(pl.PrimitiveDesc(cpu_family, max_pool((batch, 6, 4, 4), layout, kernel=2))).source

    assert source(2) == source(64)


@pytest.mark.parametrize("units", [2, 16, 64])
@pytest.mark.parametrize("layout", ["abx", "axb"])
def test_work_is_balanced(cpu_family, layout, units):
    pool = max_pool((1, 64, 112, 112), layout, **RESNET)
    whole = max_pool((8, 2048, 7, 7), layout, kernel=7)
    lrn = pl.LrnForward(pl.MemoryDesc((1, 96, 55, 55), "f32", layout), training=True)
    for op, impl in [(pool, POOL), (whole, POOL), (lrn, LRN)]:
        for each in (op, op.backward("data")):
            assert imbalance(cpu_family, each, impl=impl, units=units) <= 1.15, each


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        (max_pool((1, 8, 40, 40), "axb", kernel=30), "would unroll"),
        (max_pool((1, 8, 4), "axb", "s32", kernel=2), "src is s32"),
        (max_pool((1, 8, 2), "axb", kernel=2, padding=2), "can leave a window empty"),
        (max_pool((1, 8, 2), "axb", kernel=2, padding=1, dilation=3), "can leave a window empty"),
    ],
)
def test_declines(cpu_family, op, reason):
    with pytest.raises(pl.Unimplemented, match=reason):
        pl.PrimitiveDesc(cpu_family, op, impl=POOL)
