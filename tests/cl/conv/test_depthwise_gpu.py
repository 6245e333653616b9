import numpy as np
import pytest
from hypothesis import given, settings

import primlib as pl
from tests.cl.plans import variants
from tests.strategies import convs, with_attrs
from tests.support import check

IMPL = "cl:conv:depthwise_gpu"


def depthwise(dims, layout, dtype="f32", **window):
    weights, bias = pl.MemoryDesc((dims[1], 1, 3, 3), dtype, "any"), pl.MemoryDesc(dims[1:2])
    return pl.ConvForward(pl.MemoryDesc(dims, dtype, layout), weights, bias, groups=dims[1], **window)


@settings(max_examples=5)
@given(with_attrs(convs(groups=(4, 5, 8), channels=(1,))))
def test_matches_reference(gpu_family, problem):
    check(pl.PrimitiveDesc(gpu_family, *problem, impl=IMPL))


def test_every_forward_plan(gpu_family):
    attr = pl.Attr([pl.PostEltwise("clip", 0, 6), pl.PostSum()])
    for pd in variants(gpu_family, depthwise((2, 4, 7, 7), "axb", padding=1), attr, impl=IMPL):
        check(pd)


@pytest.mark.parametrize(("layout", "dtype", "shift"), [("abx", "f32", 0), ("axb", "f16", 1)])
@pytest.mark.parametrize("kind", ["data", "weights"])
def test_backward_with_a_stride(gpu_family, kind, layout, dtype, shift):
    op = depthwise((3, 12, 9, 16), layout, dtype, padding=1, strides=2)
    pd = pl.PrimitiveDesc(gpu_family, op).backward(kind)
    assert pd.impl_name == IMPL
    check(pd, misalign=shift)


def test_weights_gradient_of_more_images_than_shares(gpu_family):
    pd = pl.PrimitiveDesc(gpu_family, depthwise((101, 6, 40, 41), "abx")).backward("weights")
    assert pd.chosen_plan.launches[0].scalars["size0_of_partial_sums"] < 101
    check(pd)


def test_an_infinite_input_meets_no_zero_from_past_the_edge(gpu_family):
    pd = pl.PrimitiveDesc(gpu_family, depthwise((1, 4, 5, 5), "axb")).backward("weights")
    got = check(pd, src=np.full((1, 4, 5, 5), np.inf), diff_dst=np.ones((1, 4, 3, 3)))
    assert np.isposinf(got["diff_weights"]).all()
