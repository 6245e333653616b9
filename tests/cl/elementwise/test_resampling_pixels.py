"""Linear resampling of few channels that lie side by side, on the CPU family."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check, opencl_engine


def resampling(src, size, layout, attr=None):
    dst = pl.MemoryDesc((*src[:2], *size), "f32", layout)
    op = pl.ResamplingForward(pl.MemoryDesc(src, "f32", layout), dst, algorithm="linear")
    pd = pl.PrimitiveDesc(opencl_engine("cpu"), op, attr)
    assert pd.impl_name == "cl:resampling:pixels_cpu"
    return pd


@pytest.mark.parametrize(
    ("src", "size", "layout"),
    [
        ((2, 19, 3, 7, 9), (4, 3, 7), "aBx16b"),  # odd ratios in 3D, with padding
        ((1, 21, 300), (701,), "axb"),  # several chunks, and vectors of 16, 4 and 1
    ],
)
def test_both_directions(src, size, layout):
    forward = resampling(src, size, layout)
    backward = forward.backward("data")
    assert backward.impl_name == forward.impl_name
    check(forward, atol=1e-5)
    check(backward, atol=1e-5)


def test_an_infinity_reaches_only_the_outputs_that_it_has_weight_in():
    pd = resampling((2, 11, 5, 6), (15, 18), "aBx8b", pl.Attr([pl.PostEltwise("linear", 2, 1)]))
    src = np.ones(pd.descs["src"].dims)
    src[1, 9, 2, 3] = np.inf
    with np.errstate(invalid="ignore"):
        assert np.isinf(check(pd, src=src, atol=1e-5)["dst"]).sum() == 5 * 5
