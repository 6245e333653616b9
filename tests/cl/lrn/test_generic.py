import numpy as np
from hypothesis import given, settings

import primlib as pl
from tests.cl.plans import check_with_workspace
from tests.strategies import lrns
from tests.support import check


@settings(max_examples=8)
@given(lrns())
def test_matches_reference(cpu_family, op):
    check_with_workspace(pl.PrimitiveDesc(cpu_family, op, impl="cl:lrn:ref"), rtol=1e-5, atol=1e-6)


def test_f64_keeps_its_digits(cpu_family):
    pd = pl.PrimitiveDesc(cpu_family, pl.LrnForward(pl.MemoryDesc((2, 7, 3), "f64"), alpha=3, training=True))
    src = np.random.default_rng(0).random(pd.op.src.dims)
    workspace = check(pd, src=src, rtol=1e-13)["workspace"]
    assert workspace.dtype == np.float64
    check(pd.backward(), src=src, workspace=workspace, rtol=1e-12, atol=1e-13)


def test_fp8(opencl):
    check(pl.PrimitiveDesc(opencl, pl.LrnForward(pl.MemoryDesc((2, 7, 3), "f8_e4m3"), alpha=3)))
