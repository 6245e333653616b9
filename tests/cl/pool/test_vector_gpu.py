import numpy as np
import pytest
from hypothesis import given, settings

import primlib as pl
from tests.cl.plans import check_with_workspace, variants
from tests.strategies import pools, with_attrs
from tests.support import check

IMPL = "cl:pool:vector_gpu"


@settings(max_examples=5)
@given(with_attrs(pools(algorithms=["avg_exclude_padding", "avg_include_padding"], ranks=(2, 1))))
def test_matches_reference(gpu_family, problem):
    check(pl.PrimitiveDesc(gpu_family, *problem, impl=IMPL), rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("layout", ["abx", "axb"])
def test_every_backward_plan(gpu_family, layout):
    diff_src, diff_dst = pl.MemoryDesc((2, 4, 9, 12), "f32", layout), pl.MemoryDesc((2, 4, 5, 6), "f32", layout)
    op = pl.PoolBackward(diff_src, diff_dst, algorithm="max", kernel=3, strides=2, padding=1)
    for pd in variants(gpu_family, op, impl=IMPL):
        check_with_workspace(pd)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(("dtype", "layout"), [("f32", "abx"), ("bf16", "axb")])
def test_maximum_of_nan_and_infinity(gpu_family, dtype, layout, training):
    src = pl.MemoryDesc((4, 2, 9, 8), dtype, layout)
    op = pl.PoolForward(src, algorithm="max", kernel=3, strides=2, padding=1, training=training)
    odds = {-np.inf: 0.75, np.nan: 0.05, np.inf: 0.05, -1: 0.1, -3e38: 0.05}
    values = np.random.default_rng(0).choice(list(odds), src.dims, p=list(odds.values()))
    got = check(pl.PrimitiveDesc(gpu_family, op, impl=IMPL), src=values)["dst"].astype("f4")
    assert np.isnan(got).any() and np.isneginf(got).any()


def test_declines_a_maximum_with_empty_windows(gpu_family):
    op = pl.PoolForward(pl.MemoryDesc((1, 1, 2)), algorithm="max", kernel=2, strides=2, padding=2)
    with pytest.raises(pl.Unimplemented, match="can leave a window empty"):
        pl.PrimitiveDesc(gpu_family, op, impl=IMPL)


@pytest.mark.parametrize(("dtype", "layout", "algorithm"), [("s8", "axb", "max"), ("u8", "abx", "avg_exclude_padding")])
def test_integers(gpu_family, dtype, layout, algorithm):
    src = pl.MemoryDesc((2, 8, 7, 8), dtype, layout)
    op = pl.PoolForward(src, algorithm=algorithm, kernel=3, strides=2, padding=1, training=algorithm == "max")
    values = np.random.default_rng(0).choice([-128, -127, -3] if dtype == "s8" else [0, 1, 254, 255], src.dims)
    values[0] = values.min()  # the padding must not win against the lowest value
    check(pl.PrimitiveDesc(gpu_family, op, impl="cl:pool:vector_gpu"), src=values)


@pytest.mark.parametrize(
    ("dtype", "layout", "algorithm"), [("f32", "axb", "max"), ("s8", "abx", "avg_include_padding")]
)
def test_a_large_window_is_taken_a_row_at_a_time(gpu_family, dtype, layout, algorithm):
    src = pl.MemoryDesc((1, 4, 14, 12), dtype, layout)
    pd = pl.PrimitiveDesc(gpu_family, pl.PoolForward(src, algorithm=algorithm, kernel=(13, 9), strides=1, padding=4))
    assert (pd.impl_name, pd.chosen_plan.label.endswith("/rows")) == (IMPL, True)
    values = np.random.default_rng(0).integers(-128, 0, src.dims).astype("f4" if dtype == "f32" else "i1")
    if dtype == "f32":
        values[0, 1, 0, 0] = np.nan
    check(pd, src=values)
