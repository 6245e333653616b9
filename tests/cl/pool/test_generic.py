import numpy as np
import pytest
from hypothesis import given, settings

import primlib as pl
from tests.cl.plans import check_with_workspace
from tests.strategies import pools, with_attrs
from tests.support import check, run

IMPL = "cl:pool:ref"


@settings(max_examples=10)
@given(with_attrs(pools()))
def test_matches_reference(cpu_family, problem):
    check_with_workspace(pl.PrimitiveDesc(cpu_family, *problem, impl=IMPL), rtol=1e-6, atol=1e-5)


def test_maximum_of_nan_infinity_and_empty_windows(cpu_family):
    op = pl.PoolForward(pl.MemoryDesc((1, 1, 6)), algorithm="max", kernel=2, strides=2, padding=2, training=True)
    got = run(pl.PrimitiveDesc(cpu_family, op, impl=IMPL), src=np.array([[[1, np.nan, np.nan, 2, -np.inf, -np.inf]]]))
    lowest = np.finfo("f4").min
    np.testing.assert_array_equal(got["dst"].ravel(), [lowest, np.nan, np.nan, -np.inf, lowest])
    np.testing.assert_array_equal(got["workspace"].ravel(), [0, 1, 0, 0, 0])


def test_maximum_keeps_every_bit_of_s32(cpu_family):
    op = pl.PoolForward(pl.MemoryDesc((1, 1, 4), "s32"), algorithm="max", kernel=2, strides=2, padding=((2, 0),))
    src = np.array([[[2**24, 2**24 + 1, -(2**31) + 1, -(2**31)]]])
    got = run(pl.PrimitiveDesc(cpu_family, op, impl=IMPL), src=src)
    assert got["dst"].ravel().tolist() == [-(2**31), 2**24 + 1, -(2**31) + 1]


@pytest.mark.parametrize(("value", "rtol"), [(0.1, 1e-6), (np.inf, 0)])
def test_average_of_a_large_window_stays_accurate(cpu_family, value, rtol):
    op = pl.PoolForward(pl.MemoryDesc((1, 1, 300, 300)), algorithm="avg_include_padding", kernel=300)
    check(pl.PrimitiveDesc(cpu_family, op, impl=IMPL), src=np.full(op.src.dims, value), rtol=rtol)


@pytest.mark.parametrize("algorithm", ["max", "avg_include_padding"])
def test_an_empty_image_still_has_windows(opencl, algorithm):
    op = pl.PoolForward(pl.MemoryDesc((2, 3, 0)), algorithm=algorithm, kernel=2, padding=2, training=True)
    assert check(pl.PrimitiveDesc(opencl, op))["dst"].shape == (2, 3, 3)


@pytest.mark.parametrize("dtypes", [("f8_e4m3", "f8_e5m2"), ("s8", "f16"), ("f32", "u8")])
def test_mixed_types(opencl, dtypes):
    src, dst = pl.MemoryDesc((2, 9, 6), dtypes[0], "axb"), pl.MemoryDesc((2, 9, 3), dtypes[1], "axb")
    check(pl.PrimitiveDesc(opencl, pl.PoolForward(src, dst, algorithm="avg_include_padding", kernel=2, strides=2)))


@pytest.mark.parametrize("algorithm", ["max", "avg_exclude_padding"])
def test_f64_keeps_its_digits(cpu_family, algorithm):
    op = pl.PoolForward(pl.MemoryDesc((2, 3, 7), "f64"), algorithm=algorithm, kernel=3, padding=1, training=True)
    pd = pl.PrimitiveDesc(cpu_family, op, impl="cl:pool:ref")
    values = 1 + 1e-9 * np.random.default_rng(0).random(op.src.dims)
    check(pd, src=values, rtol=1e-14)
    check_with_workspace(
        pl.PrimitiveDesc(cpu_family, pd.backward().op, impl="cl:pool:ref"), diff_dst=values, rtol=1e-14
    )


def test_taps_that_a_float_cannot_count_are_left_to_it(opencl):
    op = pl.PoolForward(pl.MemoryDesc((1, 2, 4097, 4097)), algorithm="max", kernel=4097, training=True)
    pd = pl.PrimitiveDesc(opencl, op)
    assert pd.impl_name == pd.backward().impl_name == IMPL
