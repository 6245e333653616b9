"""The CPU's kernel for pooling and LRN."""


from hypothesis import assume, given, settings

import primlib as pl
from tests.cl.plans import check_with_workspace
from tests.strategies import lrns, pools, with_attrs

POOL, LRN = "cl:pool:vector_cpu", "cl:lrn:vector_cpu"
RESNET = {"kernel": 3, "strides": 2, "padding": 1}


def taken(engine, op, attr=None, *, impl):
    pd = pl.PrimitiveDesc(engine, op, attr)
    assume(pd.impl_name == impl)
    return pd


@settings(max_examples=8)
@given(with_attrs(pools(ranks=(2, 1))))
def test_pooling_matches_reference(cpu_family, problem):
    check_with_workspace(taken(cpu_family, *problem, impl=POOL), rtol=1e-6, atol=1e-5)


@settings(max_examples=8)
@given(lrns())
def test_lrn_matches_reference(cpu_family, op):
    check_with_workspace(taken(cpu_family, op, impl=LRN), rtol=1e-5, atol=1e-5)
