from hypothesis import given, settings

import primlib as pl
from tests.cl.plans import check_with_workspace
from tests.strategies import lrns


@settings(max_examples=8)
@given(lrns())
def test_matches_reference(cpu_family, op):
    check_with_workspace(pl.PrimitiveDesc(cpu_family, op, impl="cl:lrn:ref"), rtol=1e-5, atol=1e-6)
