"""Resampling along the lines of NCHW on the CPU family."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check, opencl_engine

CASES = {
    "doubled, by a shuffle": ((2, 3, 5, 19), (10, 38)),
    "odd ratios in 3D": ((1, 2, 3, 7, 45), (4, 3, 17)),
    "several chunks": ((1, 2, 1500), (5003,)),
    "from one pixel": ((2, 1, 1, 1), (3, 5)),
}


def resampling(name, algorithm):
    src, size = CASES[name]
    op = pl.ResamplingForward(pl.MemoryDesc(src), pl.MemoryDesc((*src[:2], *size)), algorithm=algorithm)
    return pl.PrimitiveDesc(opencl_engine("cpu"), op)


@pytest.mark.parametrize(
    ("name", "algorithm"), [*((name, "linear") for name in CASES), ("odd ratios in 3D", "nearest")]
)
def test_both_directions(name, algorithm):
    forward = resampling(name, algorithm)
    for pd in forward, forward.backward("data"):
        assert pd.impl_name == "cl:resampling:lines_cpu"
        check(pd, atol=1e-5)


def test_an_infinity_reaches_only_the_outputs_that_it_has_weight_in():
    pd = resampling("doubled, by a shuffle", "linear")
    src = np.ones(pd.descs["src"].dims)
    src[0, 0, 1, 1] = src[1, 2, 4, 18] = np.inf
    with np.errstate(invalid="ignore"):
        assert np.isinf(check(pd, src=src, atol=1e-5)["dst"]).sum() == 4 * 4 + 3 * 3
