import numpy as np
import pytest
from hypothesis import given, settings

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.bench.run.runner import run_cases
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


def by_rows(engine, op, attr=None):
    """The first plan that takes the window a row at a time."""
    return next(pd for pd in variants(engine, op, attr or pl.Attr(), impl=IMPL) if "/rows" in pd.chosen_plan.label)


@pytest.mark.parametrize(
    ("dims", "kernel", "layout", "window"),
    [
        ((2, 4, 9, 6), (7, 3), "axb", {"padding": (3, 1)}),
        ((1, 2, 5, 11, 4), (2, 5, 2), "abx", {"padding": 1, "strides": (1, 3, 2), "dilation": (2, 2, 1)}),
    ],
)
def test_a_window_taken_a_row_at_a_time(gpu_family, dims, kernel, layout, window):
    weights, bias = pl.MemoryDesc((dims[1], 1, *kernel), "f32", "any"), pl.MemoryDesc(dims[1:2])
    op = pl.ConvForward(pl.MemoryDesc(dims, "f32", layout), weights, bias, groups=dims[1], **window)
    forward = by_rows(gpu_family, op)
    check(forward)
    check(by_rows(gpu_family, forward.backward("weights").op))
    data = by_rows(gpu_family, forward.backward("data").op)
    check(data)
    diff_dst, ones = np.zeros(data.descs["diff_dst"].dims), np.ones(weights.dims)
    diff_dst.flat[0] = np.inf  # a row past the window must not multiply it by 0
    assert not np.isnan(check(data, diff_dst=diff_dst, weights=ones)["diff_src"]).any()


@pytest.mark.parametrize(
    "attributes",
    [
        "--dt=u8:s8:u8 --stag=axb --attr-scales=wei:per_oc+dst:common:2 --attr-zero-points=src:common:3+dst:common:9",
        "--dt=s8:s8:s32 --stag=abx --attr-zero-points=src:per_dim_1",
    ],
)
def test_integers(gpu_family, attributes):
    [result] = run_cases(expand(f"--conv {attributes} g12mb2ic12ih7oc12kh3sh2ph1".split()), gpu_family)
    assert (result.impl, result.status) == (IMPL, "PASSED")
