import pytest

import primlib as pl
from tests.cl.plans import check_with_workspace, variants

IMPL = "cl:lrn:vector_gpu"


@pytest.mark.parametrize("layout", ["abx", "axb"])
def test_every_forward_plan(gpu_family, layout):
    op = pl.LrnForward(pl.MemoryDesc((2, 20, 2, 3), "f32", layout), alpha=3, training=True)
    for pd in variants(gpu_family, op, impl=IMPL):
        check_with_workspace(pd, rtol=1e-5)


@pytest.mark.parametrize(
    ("src", "parameters", "rtol"),
    [
        (pl.MemoryDesc((2, 19, 3, 3)), {"local_size": 4, "window": (2, 1)}, 1e-5),
        (pl.MemoryDesc((2, 12, 3), "f16", "axb"), {"beta": 0.5}, 1e-3),
        (pl.MemoryDesc((2, 6, 3), "f32", "aBx4b"), {"beta": 0.6, "local_size": 3}, 1e-5),
        (pl.MemoryDesc((2, 2, 5, 6)), {"algorithm": "within_channel", "local_size": 3, "beta": 1}, 1e-5),
    ],
)
def test_both_directions(gpu_family, src, parameters, rtol):
    pd = pl.PrimitiveDesc(gpu_family, pl.LrnForward(src, alpha=3, training=True, **parameters), impl=IMPL)
    assert pd.backward().impl_name == IMPL
    check_with_workspace(pd, rtol=rtol)
    check_with_workspace(pd.backward(), rtol=rtol, atol=1e-5, misalign=1)
