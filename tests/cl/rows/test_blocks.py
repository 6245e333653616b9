"""Row problems on the CPU family that do not fit a layout's blocks, or whose blocks of columns are unrolled."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check, opencl_engine


def planned(op):
    pd = pl.PrimitiveDesc(opencl_engine("cpu"), op)
    assert pd.impl_name.endswith(":strips_cpu")
    return pd


@pytest.mark.parametrize(("channels", "layout"), [(18, "aBx16b"), (24, "aBx8b")])
def test_groups_of_six_channels_that_straddle_the_blocks(channels, layout):
    src, weights = pl.MemoryDesc((3, channels, 5, 7), "f32", layout), pl.MemoryDesc((channels,))
    forward = planned(pl.GroupNormForward(src, scale=weights, shift=weights, groups=channels // 6, training=True))
    values = np.random.default_rng(0).normal(np.arange(channels)[:, None, None], size=src.dims)
    values[1, :6] = 0.1  # a constant group has no variance at all
    assert check(forward, src=values, rtol=1e-5, atol=1e-4)["variance"][1, 0] == 0
    backward = forward.backward("weights")
    assert backward.impl_name == forward.impl_name
    check(backward, variance=np.full((3, channels // 6), 2), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("kind", [pl.LayerNormForward, pl.SoftmaxForward])
def test_vectors_along_a_row_go_into_padded_blocks_of_another_dim(kind):
    dims = (2, 8, 7, 4)
    axis = {"axis": 3} if kind is pl.SoftmaxForward else {}
    op = kind(pl.MemoryDesc(dims), dst=pl.MemoryDesc(dims, "f32", "aBx16b"), **axis)
    check(planned(op), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("axes", [(1,), (1, 2, 3)])
def test_a_sum_over_blocked_channels_writes_the_padding_of_its_result(axes):
    pd = planned(pl.Reduction(pl.MemoryDesc((3, 24, 5, 7), "f32", "aBx16b"), axes=axes))
    assert len(pd.sources) == 1
    check(pd)


@pytest.mark.parametrize(("layout", "axes"), [("abx", (1,)), ("axb", (2, 3))])
def test_a_large_sum_whose_last_block_of_columns_is_short(layout, axes):
    pd = planned(pl.Reduction(pl.MemoryDesc((4, 21, 57, 59), "f32", layout), axes=axes))
    assert pd.chosen_plan.launches[0].plan.unrolls_blocks
    check(pd)
