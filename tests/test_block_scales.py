"""Dynamic scales of dst, precomputed reductions, packed sparse weights, and grouped scales that need a copy."""

import json

import numpy as np
import pytest
import torch

import primlib as pl
from primlib import codec, graph
from primlib.bench.run.verify import Verifier
from primlib.cl import packings
from tests.support import check, run

M, Q = pl.MemoryDesc, pl.Quant
MX = pl.Attr(scales={"dst": Q(3, groups=(1, 32), dynamic="mx")})


@pytest.fixture
def numpy_engine():
    return pl.Engine("cpu")


def test_mx_scales_are_those_of_the_specification(numpy_engine):
    x = torch.randn(5, 3, 32, generator=torch.Generator().manual_seed(0)) * 10.0 ** torch.arange(-2, 3)[:, None, None]
    scales = 2 ** (x.abs().amax(-1, keepdim=True).log2().floor() - 8)  # the largest exponent of e4m3 is 8
    elements = (x / scales).clamp(-448, 448).half().to(torch.float8_e4m3fn)
    got, got_scales = pl.functional.reorder(
        x.reshape(5, 96).numpy(), M((5, 96), "f8_e4m3"), attr=MX, engine=numpy_engine
    )
    np.testing.assert_array_equal(got_scales.astype("f4"), scales[..., 0])
    np.testing.assert_array_equal(got.astype("f4"), elements.float().reshape(5, 96))


@pytest.mark.parametrize(
    "rule, scales, elements",
    [
        ("mx", [2, 2.0**-127, 2.0**-5, 2.0**18, np.nan], [[-6, 1], [0, 0], [6, 2], [6, 0]]),
        ("fp", [2.5, 0.125, 0.125, 448, np.nan], [[-6, 1], [0, 0], [1.5, 0.5], [6, 0]]),
    ],
)
def test_blocks_that_saturate_or_hold_zeros_or_nan(engine, rule, scales, elements):
    x = np.float32([[-15, 2], [0, 0], [0.1875, 0.0625], [1.5 * 2**20, 1], [np.nan, 1]])
    attr = pl.Attr(scales={"dst": Q(3, groups=(1, 2), dynamic=rule)})
    got = run(pl.PrimitiveDesc(engine, pl.Reorder(M(x.shape), M(x.shape, "f4_e2m1")), attr), src=x)
    np.testing.assert_array_equal(got["dst_scales"].astype("f8").ravel(), scales)
    np.testing.assert_array_equal(got["dst"][:4].astype("f4"), elements)


def test_short_blocks_in_a_blocked_layout(opencl):
    attr = pl.Attr([pl.PostSum()], scales={"dst": Q(7, groups=(2, 8), dynamic="mx")})
    check(pl.PrimitiveDesc(opencl, pl.Reorder(M((2, 3, 20), "bf16", "acb"), M((2, 3, 20), "f8_e5m2", "aBc4b")), attr))


def test_a_layer_that_writes_mxfp4_at_any_batch(opencl):
    batch = pl.Dim("batch")
    op = pl.InnerProductForward(M((batch, 9)), M((40, 9)), M((40,)), M((batch, 40), "f4_e2m1"))
    primitive = pl.Primitive(pl.PrimitiveDesc(opencl, op, MX))
    rng = np.random.default_rng(0)
    for size in 1, 5:
        arrays = {name: rng.integers(-4, 5, desc.dims) for name, desc in op.at({"batch": size}).descs.items()}
        del arrays["dst"]
        expected = run(pl.PrimitiveDesc(pl.Engine("cpu"), op.at({"batch": size}), MX), **arrays)
        memories = {name: pl.Memory(desc.at({"batch": size}), opencl) for name, desc in primitive.pd.descs.items()}
        for name, array in arrays.items():
            memories[name].write(array)
        primitive.execute(pl.Stream(opencl), **memories)
        for name, array in expected.items():
            np.testing.assert_array_equal(memories[name].to_numpy().astype("f4"), array.astype("f4"))


def test_a_layer_that_runs_as_a_convolution_finds_the_same_scales(engine, numpy_engine):
    rng = np.random.default_rng(0)
    arrays = {"src": rng.integers(-4, 5, (3, 4, 5)), "weights": rng.integers(-4, 5, (40, 4, 5))}
    op = pl.InnerProductForward(M((3, 4, 5)), M((40, 4, 5)), dst=M((3, 40), "f8_e4m3"))
    expected = run(pl.PrimitiveDesc(numpy_engine, op, MX, impl="cpu:inner_product:matmul:ref"), **arrays)
    pd = pl.PrimitiveDesc(engine, op.with_tensors({"src": M((3, 4, 5), "f32", "acb")}), MX)
    assert ":conv:" in pd.impl_name
    for name, array in run(pd, **arrays).items():
        np.testing.assert_array_equal(array.astype("f4"), expected[name].astype("f4"))


def test_bench_judges_elements_by_the_scale_that_they_got(numpy_engine):
    op = pl.Matmul(M((4, 20)), M((20, 64)), dst=M((4, 64), "f8_e4m3"))
    verifier = Verifier(pl.PrimitiveDesc(numpy_engine, op, MX))
    assert verifier.judge(verifier.expected, False).ok
    wrong = {name: values.copy() for name, values in verifier.expected.items()}
    wrong["dst_scales"].view(np.uint8)[0, 0] += 1
    faults = " ".join(verifier.judge(wrong, False).faults)
    assert "dst_scales: 1 of 8 elements" in faults
    assert "dst[0, " in faults
    wrong = {name: values.copy() for name, values in verifier.expected.items()}
    wrong["dst"].view(np.uint8)[3, 5] ^= 1
    assert verifier.judge(wrong, False).errors == 1


REDUCTIONS = pl.Attr(
    scales={"src": Q(7, groups=(1, 8)), "weights": Q(6, groups=(4, 1))},
    zero_points={"src": Q(), "weights": Q(6, dtype="u4", groups=(8, 1))},
    precomputed_reductions=4,
)


def test_precomputed_reductions_stand_for_the_sums_of_src(engine):
    rng = np.random.default_rng(0)
    src, weights = rng.integers(0, 256, (2, 3, 16)), rng.integers(0, 16, (1, 16, 5))
    zero_points, bias = rng.integers(1, 16, (2, 5)), rng.integers(0, 9, (1, 1, 5))
    src_scales, weights_scales = 2.0 ** rng.integers(-1, 2, (2, 3, 2)), 2.0 ** rng.integers(-1, 2, (4, 5))
    real_weights = (weights - zero_points.repeat(8, 0)) * weights_scales.repeat(4, 0)
    expected = ((src - 100) * src_scales.repeat(8, 2)) @ real_weights + bias
    sums = src.reshape(2, 3, 4, 4).sum(-1)
    sums[1, 2, 3] += 1  # shows that they are read
    expected[1, 2] -= src_scales[1, 2, 1] * zero_points[1] * weights_scales[3]
    op = pl.Matmul(M(src.shape, "u8"), M(weights.shape, "u4"), M(bias.shape), M((2, 3, 5)))
    values = {"src_scales": src_scales, "weights_scales": weights_scales, "weights_zero_points": zero_points}
    values |= {"src": src, "weights": weights, "bias": bias, "src_zero_points": [100], "src_reductions": sums}
    np.testing.assert_array_equal(run(pl.PrimitiveDesc(engine, op, REDUCTIONS), **values)["dst"], expected)


def test_packed_sparse_weights(engine):
    rng = np.random.default_rng(0)
    src, weights = rng.integers(0, 256, (3, 37), np.uint8), rng.integers(-128, 128, (37, 21))
    weights[rng.random(weights.shape) < 0.9] = 0
    weights[-1, -1] = -128
    desc = pl.packed_sparse(M(weights.shape, "s8"), np.count_nonzero(weights))
    assert desc.nbytes < weights.size / 3
    memory = pl.Memory.from_numpy(weights, engine, desc)
    got = pl.functional.matmul(src, memory, dst=M((3, 21), "s32"))
    np.testing.assert_array_equal(got.to_numpy(), src @ weights)
    with pytest.raises(pl.InvalidArgument, match=r"has 777 elements that are not 0; the memory holds \d+"):
        memory.write(np.ones_like(weights))


def test_a_post_op_with_a_value_for_each_group(engine):
    rng = np.random.default_rng(0)
    src, weights, factors = rng.integers(-4, 5, (3, 6)), rng.integers(-4, 5, (3, 6, 5)), [[2], [3], [5]]
    op = pl.GroupedMatmul(M(src.shape), M(weights.shape), M((3,), "s32"))  # as many groups as rows
    pd = pl.PrimitiveDesc(engine, op, pl.Attr([pl.PostBinaryByGroup("mul", M((3, 1)))]))
    got = run(pd, src=src, weights=weights, sizes=[2, 0, 1], post_op_0=factors)
    np.testing.assert_array_equal(got["dst"], np.concatenate([src[:2] @ weights[0] * 2, src[2:] @ weights[2] * 5]))


def test_grouped_scales_on_the_channels_of_an_inner_product_over_an_image(engine):
    rng = np.random.default_rng(0)
    src, weights = rng.integers(-4, 5, (2, 8, 3, 2)), rng.integers(-8, 8, (5, 8, 3, 2))
    scales = 2.0 ** rng.integers(-2, 2, (5, 2))
    op = pl.InnerProductForward(M(src.shape, "f32", "nhwc"), M(weights.shape, "s4"))
    pd = pl.PrimitiveDesc(engine, op, pl.Attr(scales={"weights": Q(3, groups=(4, 1, 1))}))
    expected = np.einsum("nchw,ochw,oc->no", src, weights, scales.repeat(4, 1))
    np.testing.assert_array_equal(run(pd, src=src, weights=weights, weights_scales=scales)["dst"], expected)


def test_grouped_scales_on_the_outputs_of_a_deconvolution_in_groups(engine):
    rng = np.random.default_rng(0)
    src, weights = rng.integers(-4, 5, (1, 4, 5)), rng.integers(-8, 8, (6, 2, 3))
    scales = 2.0 ** rng.integers(-2, 2, (3, 1))
    op = pl.DeconvForward(M(src.shape), M(weights.shape, "s8"), groups=2)
    pd = pl.PrimitiveDesc(engine, op, pl.Attr(scales={"weights": Q(3, groups=(2, 2, 1))}))
    real = torch.tensor(weights * scales.repeat(2, 0)[..., None]).reshape(2, 3, 2, 3).transpose(1, 2).reshape(4, 3, 3)
    expected = torch.conv_transpose1d(torch.tensor(src).double(), real, groups=2)
    np.testing.assert_array_equal(run(pd, src=src, weights=weights, weights_scales=scales)["dst"], expected)


PRODUCT = pl.Matmul(M((2, 8), "u8"), M((8, 4), "s8"), dst=M((2, 4)))
BY_GROUP = pl.Attr([pl.PostBinaryByGroup("mul", M((2, 1)))])


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: Q(3, dtype="f32", dynamic="mx"), "dtype is 'f32'; dynamic scales by the rule mx are e8m0"),
        (lambda: pl.Attr(scales={"src": Q(3, dynamic="fp")}), "only the scales of dst can be"),
        (lambda: PRODUCT.check_attr(MX), "dst is f32; dynamic scales need f8_e4m3 or"),
        (lambda: PRODUCT.check_attr(pl.Attr(scales={"dst": Q(1, dynamic="mx")})), "need every dim, 3"),
        (lambda: PRODUCT.check_attr(pl.Attr(precomputed_reductions=4)), "and zero points of the weights"),
        (
            lambda: PRODUCT.check_attr(pl.Attr(zero_points={"weights": Q()}, precomputed_reductions=3)),
            "precomputed_reductions is 3; it must divide the 8 columns of src",
        ),
        (
            lambda: PRODUCT.check_attr(pl.Attr(zero_points={"weights": Q(1, groups=(2, 1))}, precomputed_reductions=4)),
            "it must divide the 2 terms that share one of weights_zero_points",
        ),
        (lambda: PRODUCT.check_attr(BY_GROUP), "post_op_0 has a row for each group; it needs a GroupedMatmul"),
        (lambda: pl.packed_sparse(M((2, 2)), 1), "the packed sparse encoding needs s8 or u8"),
        (lambda: pl.packed_sparse(M((2, 2), "s8"), 5), "entries is 5"),
        (
            lambda: graph.apply(pl.Reorder(M((2, 4)), M((2, 4), "f8_e5m2")), MX, src=graph.Graph().input("x", (2, 4))),
            "attr writes dst_scales",
        ),
    ],
)
def test_what_is_refused(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make()


@pytest.mark.parametrize("item", [MX, REDUCTIONS, BY_GROUP, pl.packed_sparse(M((9, 4), "s8"), 7)], ids=range(4))
def test_they_are_saved_as_json(item):
    assert codec.decode(json.loads(json.dumps(codec.encode(item))), packings) == item
