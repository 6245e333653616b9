"""Every storage type, on every engine."""

import numpy as np
import pytest
import torch

import primlib as pl
from primlib import graph
from primlib.cl.profiles import profile_engine
from primlib.dtypes import DTYPES, convert
from tests.support import check, run

M = pl.MemoryDesc
TORCH_TYPES = {"f8_e4m3": torch.float8_e4m3fn, "f8_e5m2": torch.float8_e5m2}
EVERY_F16 = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def reorder(engine, values, src, dst, impl=None):
    op = pl.Reorder(M(values.shape, src), M(values.shape, dst))
    return run(pl.PrimitiveDesc(engine, op, impl=impl), src=values)["dst"]


@pytest.mark.parametrize("dtype", TORCH_TYPES)
def test_fp8_rounds_as_pytorch_does(dtype):
    values = EVERY_F16[abs(EVERY_F16) <= DTYPES[dtype].highest]
    expected = torch.from_numpy(values).to(TORCH_TYPES[dtype]).view(torch.uint8).numpy()
    np.testing.assert_array_equal(convert(values, dtype).view(np.uint8), expected)


@pytest.mark.parametrize(
    "dtype, values, expected",
    [
        ("f8_e4m3", [464, 465, np.inf, 17.001], [448, np.nan, np.nan, 16]),  # 17.001 becomes a tie in f16
        ("f8_e5m2", [61000, 61440, -np.inf, np.nan], [57344, np.inf, -np.inf, np.nan]),
        ("s4", [-9, 7.5, 2.5, np.nan], [-8, 7, 2, 0]),
        ("u4", [-1, 15.5, 3.5, 1e9], [0, 15, 4, 15]),
    ],
)
def test_the_ends_of_a_narrow_range(engine, dtype, values, expected):
    np.testing.assert_array_equal(reorder(engine, np.float32(values), "f32", dtype).astype("f4"), expected)


@pytest.mark.parametrize("impl", ["cl:reorder:ref", None])
@pytest.mark.parametrize("dtype", TORCH_TYPES)
def test_kernels_convert_every_fp8_value(cpu_family, dtype, impl):
    got = reorder(cpu_family, EVERY_F16, "f32", dtype, impl)
    np.testing.assert_array_equal(got.astype("f4"), convert(EVERY_F16, dtype).astype("f4"))
    every = np.arange(256, dtype=np.uint8).view(DTYPES[dtype].numpy)
    np.testing.assert_array_equal(reorder(cpu_family, every, dtype, "f32", impl), every.astype("f4"))


def test_4_bit_elements_lie_low_half_first(engine):
    memory = pl.Memory.from_numpy([1, -2, 7], engine, M((3,), "s4"))
    assert memory.view(M((2,), "u8")).to_numpy().tolist() == [0xE1, 0x07]
    assert memory.to_numpy().astype(int).tolist() == [1, -2, 7]
    with pytest.raises(pl.InvalidArgument, match="s4 holds -8 to 7"):
        memory.write([1, 2, 8])


@pytest.mark.parametrize(
    "src, dst",
    [
        (M((3, 5), "s4"), M((3, 5), "s4", "ba")),
        (M((3, 5), "f32"), M((3, 5), "u4", "Ba3b")),
        (M((3, 5), "s8"), M((3, 5), "s4", strides=(13, 2))),
        (M((4, 16), "u4"), M((4, 16), "f16")),
        (M((5, 7), "s4"), M((5, 7), "s32")),
    ],
)
def test_4_bit_reorders(opencl, src, dst):
    check(pl.PrimitiveDesc(opencl, pl.Reorder(src, dst)))


def test_only_reorders_gathers_and_weights_have_4_bits():
    with pytest.raises(pl.InvalidArgument, match="src is 2x2:s4:ab; only a reorder, a gather's src and a product's"):
        pl.Matmul(M((2, 2), "s4"), M((2, 2), "s4"), dst=M((2, 2)))


def test_f64_keeps_its_digits(engine):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(5, 70)), rng.normal(size=(70, 3))
    attr = pl.Attr([pl.PostEltwise("gelu_tanh")])
    got = run(pl.PrimitiveDesc(engine, pl.Matmul(M(a.shape, "f64"), M(b.shape, "f64")), attr), src=a, weights=b)
    expected = torch.nn.functional.gelu(torch.from_numpy(a @ b), approximate="tanh")
    np.testing.assert_allclose(got["dst"], expected, rtol=0, atol=1e-13)


def test_f64_reaches_s32_exactly(engine):
    assert reorder(engine, np.array([2.0**24 + 1, 1e300]), "f64", "s32").tolist() == [2**24 + 1, 2**31 - 1]


def test_a_device_without_f64_declines():
    with pytest.raises(pl.Unimplemented, match="cl_khr_fp64"):
        pl.PrimitiveDesc(profile_engine("a770"), pl.Matmul(M((2, 2), "f64"), M((2, 2), "f64")))


def test_integer_sums_are_exact_past_2_to_the_24(engine):
    op = pl.Matmul(M((1, 1001), "u8"), M((1001, 1), "s8"), dst=M((1, 1), "s32"))
    got = run(pl.PrimitiveDesc(engine, op), src=np.full((1, 1001), 255), weights=np.full((1001, 1), 127))
    assert got["dst"].item() == 1001 * 255 * 127


def test_an_integer_sum_saturates_in_s32(engine):
    op = pl.Matmul(M((1, 40000), "u8"), M((40000, 1), "u8"), dst=M((1, 1), "s32"))
    got = run(pl.PrimitiveDesc(engine, op), src=np.full((1, 40000), 255), weights=np.full((40000, 1), 255))
    assert got["dst"].item() == 2**31 - 1


FP4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]  # from the table of the OCP's microscaling specification


def test_fp4_rounds_to_the_nearest_value_and_ties_to_an_even_code():
    values = EVERY_F16[np.isfinite(EVERY_F16)]
    distances = abs(abs(values)[:, None].astype("f8") - FP4_VALUES) + 1e-10 * (np.arange(8) % 2)
    expected = distances.argmin(axis=1) + 8 * np.signbit(values)
    np.testing.assert_array_equal(convert(values, "f4_e2m1").view(np.uint8), expected)


def test_e8m0_has_the_values_of_pytorchs():
    codes = np.arange(256, dtype=np.uint8)
    expected = torch.from_numpy(codes).view(torch.float8_e8m0fnu).float().numpy()
    np.testing.assert_array_equal(codes.view(DTYPES["e8m0"].numpy).astype("f4"), expected)
    np.testing.assert_array_equal(convert(expected, "e8m0").view(np.uint8), codes)


@pytest.mark.parametrize(
    "dtype, values, expected",
    [
        ("f4_e2m1", [5, 7, -np.inf, np.nan, -np.nan, 0.25, 0.2500001], [4, 6, -6, 6, 6, 0, 0.5]),
        ("e8m0", [1.99, -3, 0, np.inf, np.nan, 3e38, 0.5], [1, 2, 2.0**-127, np.nan, np.nan, 2.0**127, 0.5]),
    ],
)
def test_the_ends_of_the_microscaling_types(dtype, values, expected):
    np.testing.assert_array_equal(convert(np.float32(values), dtype).astype("f4"), expected)


@pytest.mark.parametrize("dtype", ["f4_e2m1", "e8m0"])
def test_kernels_convert_every_microscaling_value(cpu_family, dtype):
    just_below = (EVERY_F16.view(np.uint32) - 1).view(np.float32)
    values = np.concatenate([EVERY_F16, just_below, np.float32([1e-40, 3e38])])
    got = reorder(cpu_family, values, "f32", dtype)
    np.testing.assert_array_equal(got.view(np.uint8), convert(values, dtype).view(np.uint8))
    every = (np.arange(256) % 2 ** DTYPES[dtype].bits).astype(np.uint8).view(DTYPES[dtype].numpy)
    np.testing.assert_array_equal(reorder(cpu_family, every, dtype, "f32"), every.astype("f4"))


def test_where_the_microscaling_types_are_refused():
    with pytest.raises(pl.InvalidArgument, match="src is 2:e8m0:a; only a reorder and scales take e8m0"):
        pl.EltwiseForward(M((2,), "e8m0"), algorithm="relu")
    with pytest.raises(pl.InvalidArgument, match="src is 2:f4_e2m1:a; only reorders, gathers and forward products"):
        pl.EltwiseForward(M((2,), "f4_e2m1"), algorithm="relu")
    with pytest.raises(pl.InvalidArgument, match="array has the value -2; e8m0 has no sign"):
        pl.Memory.from_numpy([1, -2], pl.Engine("cpu"), M((2,), "e8m0"))


@pytest.mark.parametrize("dtype, expected", [("f4_e2m1", [2.5, 4, 7]), ("e8m0", [2, 3, 17])])
def test_a_graph_keeps_the_rounding_to_a_microscaling_type(dtype, expected):
    g = graph.Graph()
    narrow = graph.apply(pl.Reorder(M((3,)), M((3,), dtype)), src=g.input("x", (3,)) * 2)["dst"]
    g.output("y", graph.apply(pl.Reorder(M((3,), dtype), M((3,))), src=narrow)["dst"] + 1)
    assert g.compile(pl.Engine("cpu")).run({"x": np.float32([0.8, 1.4, 9])})["y"].tolist() == expected


def test_a_convolution_in_fp4(engine):
    rng = np.random.default_rng(0)
    src, weights = rng.choice([-1, 0, 0.5], (1, 3, 7)), rng.choice(FP4_VALUES, (5, 3, 2))
    op = pl.ConvForward(M(src.shape, "f4_e2m1"), M(weights.shape, "f4_e2m1", "cba"), dst=M((1, 5, 6), "f4_e2m1"))
    got = run(
        pl.PrimitiveDesc(engine, op, pl.Attr(scales={"weights": pl.Quant()})),
        src=src,
        weights=weights,
        weights_scales=[0.5],
    )
    expected = torch.conv1d(torch.tensor(src), torch.tensor(weights / 2)).numpy()
    np.testing.assert_array_equal(got["dst"].astype("f4"), convert(expected, "f4_e2m1").astype("f4"))


def test_a_product_of_mxfp4_by_nvfp4(engine):
    rng = np.random.default_rng(0)
    src, weights = (rng.choice(FP4_VALUES, dims) * rng.choice([-1, 1], dims) for dims in [(19, 64), (64, 21)])
    src_scales, weights_scales = 2.0 ** rng.integers(-3, 3, (19, 2)), rng.integers(1, 9, (4, 21)) / 4
    scales = {"src": pl.Quant(3, dtype="e8m0", groups=(1, 32)), "weights": pl.Quant(3, dtype="f8_e4m3", groups=(16, 1))}
    op = pl.Matmul(M(src.shape, "f4_e2m1"), M(weights.shape, "f4_e2m1"))
    pd = pl.PrimitiveDesc(engine, op, pl.Attr(scales=scales))
    got = run(pd, src=src, weights=weights, src_scales=src_scales, weights_scales=weights_scales)
    expected = (src * src_scales.repeat(32, axis=1)) @ (weights * weights_scales.repeat(16, axis=0))
    np.testing.assert_array_equal(got["dst"], expected)
