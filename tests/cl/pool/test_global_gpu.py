import pytest

import primlib as pl
from tests.cl.plans import variants
from tests.support import check

IMPL = "cl:pool:vector_gpu"


def average(dims, layout):
    return pl.PoolForward(pl.MemoryDesc(dims, "f32", layout), algorithm="avg_exclude_padding", kernel=dims[2:])


@pytest.mark.parametrize("layout", ["abx", "axb"])
def test_every_forward_plan(gpu_family, layout):
    attr = pl.Attr([pl.PostBinary("add", pl.MemoryDesc((1, 52, 1, 1)))])
    for pd in variants(gpu_family, average((3, 52, 7, 7), layout), attr, impl=IMPL):
        check(pd, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("dims", "layout"), [((2, 3, 38, 42), "abx"), ((3, 12, 5, 3), "aBx8b"), ((3, 5, 7), "abx")])
def test_both_directions(gpu_family, dims, layout):
    pd = pl.PrimitiveDesc(gpu_family, average(dims, layout), impl=IMPL)
    assert (pd.chosen_plan.label[:4], pd.backward().chosen_plan.label) == ("team", "broadcast")
    check(pd, rtol=1e-6)
    check(pd.backward(), rtol=1e-6)
