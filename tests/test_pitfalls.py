"""Faults that other libraries have had on ordinary input, on every engine and kernel family."""

import numpy as np
import pytest

import primlib as pl
from primlib.cl.profiles import PROFILES, profile_engine
from tests.support import check, run

INF, NAN, LOWEST = np.inf, np.nan, np.finfo("f4").min
M = pl.MemoryDesc


def row(values, channels=1):
    """A 1-D image. With 16 channels last it takes the vector kernels."""
    return np.tile(np.array(values, "f4"), (1, channels, 1))


def max_pool(engine, values, channels, **window):
    """dst, and diff_src for a diff_dst of ones."""
    src = row(values, channels)
    op = pl.PoolForward(M(src.shape, "f32", "nwc"), algorithm="max", kernel=2, strides=2, training=True, **window)
    pd = pl.PrimitiveDesc(engine, op)
    got = run(pd, src=src)
    return got["dst"], run(pd.backward(), workspace=got["workspace"], diff_dst=np.ones(op.dst.dims))["diff_src"]


# Each window of 2: its values, the result, and where the gradient goes.
WINDOWS = [
    ([1, NAN], NAN, [0, 1]),
    ([NAN, 2], NAN, [1, 0]),
    ([NAN, NAN], NAN, [1, 0]),
    ([-INF, -INF], -INF, [1, 0]),
    ([-3, -5], -3, [1, 0]),
    ([4, 4], 4, [1, 0]),
    ([5, 7], 7, [0, 1]),
]


@pytest.mark.parametrize("channels", [1, 16])
def test_max_pool_with_nan_infinity_ties_and_empty_windows(engine, channels):
    src, dst, diff_src = map(np.ravel, zip(*WINDOWS))
    got, gradient = max_pool(engine, src, channels, padding=2)
    np.testing.assert_array_equal(got, row([LOWEST, *dst, LOWEST], channels))
    np.testing.assert_array_equal(gradient, row(diff_src, channels))


def test_padding_never_beats_minus_infinity(engine):
    got, gradient = max_pool(engine, [-INF, -INF], 4, padding=1)
    np.testing.assert_array_equal(got, row([-INF, -INF], 4))
    np.testing.assert_array_equal(gradient, row([1, 1], 4))


def test_max_pool_without_a_workspace_keeps_nan_and_infinity(engine):
    got = pl.functional.pool(row([1, NAN, NAN, 2, -INF, -INF]), "max", 2, strides=2, padding=2, engine=engine)
    np.testing.assert_array_equal(got, row([LOWEST, NAN, NAN, -INF, LOWEST]))


@pytest.mark.parametrize(
    ("algorithm", "alpha", "src", "dst"),
    [
        ("relu", 0, [NAN, INF, -INF], [NAN, INF, 0]),
        ("gelu_erf", 0, [INF, 3e38, -20, -INF], [INF, 3e38, 0, 0]),
        ("gelu_tanh", 0, [INF, 3e38, -20, -INF], [INF, 3e38, 0, 0]),
        ("soft_relu", 1, [100, -20], [100, 2.0611537e-9]),
        ("soft_relu", 5, [30], [30]),
    ],
)
def test_eltwise_at_the_ends_of_its_range(engine, algorithm, alpha, src, dst):
    got = pl.functional.eltwise(np.resize(src, 19).astype("f4"), algorithm, alpha=alpha, engine=engine)
    np.testing.assert_allclose(got, np.resize(dst, 19), rtol=1e-6)


def test_soft_relu_backward_at_100(engine):
    pd = pl.PrimitiveDesc(engine, pl.EltwiseBackward(M((1,)), algorithm="soft_relu", alpha=1))
    assert run(pd, src=[100], diff_dst=[1])["diff_src"] == [1]


@pytest.mark.parametrize("op", [pl.Matmul, pl.ConvForward])
def test_a_relu_post_op_keeps_nan(engine, op):
    src, weights = ((3, 1), (1, 1)) if op is pl.Matmul else ((1, 1, 3), (1, 1, 1))
    pd = pl.PrimitiveDesc(engine, op(M(src), M(weights, "f32", "any")), pl.Attr([pl.PostEltwise("relu")]))
    got = run(pd, src=np.reshape([NAN, INF, -INF], src), weights=np.ones(weights))["dst"]
    np.testing.assert_array_equal(got.ravel(), [NAN, INF, 0])


def test_dst_is_not_read_without_a_sum(engine):
    pd = pl.PrimitiveDesc(engine, pl.Matmul(M((1, 1), "f32", "any"), M((1, 1), "f32", "any")))
    assert run(pd, src=[[2]], weights=[[3]], dst=[[NAN]])["dst"] == [[6]]


@pytest.mark.parametrize(
    ("window", "dst"),
    [
        (None, [1 / 2, 2 / 5, 3 / 10, 4 / 17]),
        ((0, 1), [1 / 6, 2 / 14, 3 / 26, 4 / 17]),
        ((1, 0), [1 / 2, 2 / 6, 3 / 14, 4 / 26]),
    ],
    ids=["onednn", "onnx", "pytorch"],
)
def test_an_even_lrn_size(engine, window, dst):
    got = pl.functional.lrn([[1, 2, 3, 4]], local_size=2, alpha=2, beta=1, k=1, window=window, engine=engine)
    np.testing.assert_allclose(got, [dst], rtol=5e-7)


def test_lrn_backward_has_its_cross_channel_term(engine):
    pd = pl.PrimitiveDesc(engine, pl.LrnForward(M((1, 2)), local_size=3, alpha=3, beta=1, k=1, training=True))
    got = run(pd.backward(), src=[[1, 2]], diff_dst=[[1, 0]], workspace=run(pd, src=[[1, 2]])["workspace"])
    np.testing.assert_allclose(got["diff_src"], [[1 / 9, -1 / 9]], rtol=1e-6)


def test_an_empty_sum_still_stores_bias_and_post_ops(engine):
    attr = pl.Attr([pl.PostEltwise("linear", 2)])
    got = pl.functional.matmul(np.ones((2, 0)), np.ones((0, 3)), [1, 2, 3], attr=attr, engine=engine)
    np.testing.assert_array_equal(got, [[2, 4, 6]] * 2)


def test_an_empty_batch_zeroes_the_weight_gradients(engine):
    op = pl.ConvBackwardWeights(M((0, 2, 4)), M((3, 2, 2)), M((0, 3, 3)), M((3,)))
    got = run(pl.PrimitiveDesc(engine, op), src=np.ones((0, 2, 4)), diff_dst=np.ones((0, 3, 3)))
    np.testing.assert_array_equal(got["diff_weights"], np.zeros((3, 2, 2)))
    np.testing.assert_array_equal(got["diff_bias"], np.zeros(3))


def test_windows_over_an_empty_image_see_only_padding(engine):
    got = pl.functional.conv(np.ones((1, 1, 0)), np.ones((1, 1, 2)), [5], padding=1, engine=engine)
    np.testing.assert_array_equal(got, [[[5]]])
    np.testing.assert_array_equal(pl.functional.pool(np.ones((1, 1, 0)), "max", 2, padding=1, engine=engine), LOWEST)


@pytest.mark.parametrize("dims", [(0, 4, 5, 5), (2, 4, 0, 5), (2, 0, 5, 5)], ids=str)
def test_empty_tensors_have_nothing_to_do(engine, dims):
    src, window = M(dims, "f32", "any"), {"kernel": 3, "padding": 1, "training": True}
    ops = [pl.PoolForward(src, algorithm=algorithm, **window) for algorithm in ("max", "avg_exclude_padding")]
    ops += [pl.LrnForward(src, training=True), pl.EltwiseForward(src, algorithm="exp")]
    ops += [pl.ConvForward(src, M((4, 4, 3, 3), "f32", "any"), padding=1)] if dims[1] else []
    pds = [pl.PrimitiveDesc(engine, op) for op in ops]
    for pd in pds + [pd.backward() for pd in pds]:
        assert {array.shape for array in check(pd).values()} == {dims}


def test_direct_convolution_keeps_an_infinity_in_its_own_windows(engine):
    src, want = np.ones((1, 1, 6, 6)), np.full((1, 1, 4, 4), 9.0)
    src[0, 0, 1, 1] = want[0, 0, :2, :2] = INF
    got = pl.functional.conv(src, np.ones((1, 1, 3, 3)), algorithm="direct", engine=engine)
    np.testing.assert_array_equal(got, want)


def test_int8_products_do_not_saturate(engine):
    a, b = np.full((1, 4), 255, "u1"), np.full((4, 1), 127, "i1")
    assert pl.functional.matmul(a, b, dst=M((1, 1), "s32"), engine=engine) == 129540


def test_conversion_to_s8_saturates_and_rounds_ties_to_even(engine):
    got = pl.functional.reorder([-300, -128.4, 0.5, 1.5, 2.5, 3e9], M((6,), "s8"), engine=engine)
    np.testing.assert_array_equal(got, np.array([-128, -128, 0, 2, 2, 127], "i1"), strict=True)


def test_small_and_infinite_parameters_reach_the_kernel(engine):
    attr = pl.Attr([pl.PostEltwise("clip", -INF, INF)])
    got = pl.functional.eltwise([1, -INF], "linear", alpha=1e-8, attr=attr, engine=engine)
    np.testing.assert_array_equal(got, np.array([1e-8, -INF], "f4"))


def large_ops(batch):
    """Problems whose largest tensor has batch * 2^20 elements."""
    images, small = M((batch, 64, 128, 128), "f32", "any"), M((batch, 64, 64, 64), "f32", "any")
    dense, depthwise = M((64, 64, 3, 3), "f32", "any"), M((64, 1, 3, 3), "f32", "any")
    for weights, groups in [(dense, 1), (depthwise, 64)]:
        yield pl.ConvForward(images, weights, strides=2, padding=1, groups=groups)
        yield pl.ConvBackwardData(images, weights, small, strides=2, padding=1, groups=groups)
        yield pl.ConvBackwardWeights(images, weights, small, strides=2, padding=1, groups=groups)
    yield pl.Matmul(M((batch * 1024, 1024)), M((1024, 64), "f32", "any"))
    yield pl.Matmul(M((batch * 1024, 8)), M((8, 1024), "f32", "any"))
    yield pl.Matmul(M((2, 8), strides=(batch << 20, 1)), M((8, 8), "f32", "any"))
    yield pl.PoolForward(images, algorithm="max", kernel=2, strides=2)
    yield pl.PoolBackward(images, small, algorithm="max", kernel=2, strides=2)
    yield pl.LrnForward(images)
    yield pl.LrnBackward(images, images)
    yield pl.EltwiseForward(images, algorithm="relu")
    yield pl.Reorder(images.with_layout("nchw"), images.with_layout("nhwc"))


@pytest.mark.parametrize("device", ["cpu_family", "gpu_family", *PROFILES])
@pytest.mark.parametrize(("batch", "index_type"), [(8, "uint"), (2049, "ulong"), (4097, "ulong")])
def test_offsets_past_2_to_the_31_get_a_wide_index(request, device, batch, index_type):
    engine = profile_engine(device) if device in PROFILES else request.getfixturevalue(device)
    for op in large_ops(batch):
        for entry in pl.dispatch(engine, op).entries:
            if entry.status != "declined":
                types = {index_type if launch.wide else launch.index_type for launch in entry.best_plan.launches}
                assert index_type in types, (entry.name, op)
                for launch in entry.best_plan.launches:
                    assert launch.index_type == "ulong" or all(tensor.desc.span < 2**31 for tensor in launch.tensors)


def test_a_tensor_that_cannot_be_allocated_is_refused(engine):
    with pytest.raises(pl.OutOfMemory):
        pl.Memory(M((2**28, 2**28)), engine)
