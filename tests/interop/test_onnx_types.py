"""The types that a program stores in another one, and the operators that ONNX's node tests cover only thinly."""

import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import primlib as pl
from primlib.interop.onnx import backend
from tests.interop.test_onnx_stages import checker, normal, parse

REFERENCE = pl.Engine("cpu")
NARROW = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn"]
UINT64 = np.array([0, 1, 2, 3, 63, 64, 10**10, 2**63 - 1, 2**63, 2**63 + 2**40 + 1, 2**64 - 2, 2**64 - 1], "u8")


def run(kind, *inputs, engine=REFERENCE, **attributes):
    node = helper.make_node(kind, [f"x{number}" for number in range(len(inputs))], ["y"], **attributes)
    return backend.run_node(node, inputs, engine=engine, opset_version=26)[0]


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def check_rounding(name, engine):
    """Every value of the type, every tie between two, and the floats next to those ties."""
    dtype = np.dtype(getattr(ml_dtypes, name))
    values = np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype="u1").view(dtype).astype("f4")
    values = np.unique(values[np.isfinite(values)])
    ties = (values[1:] + values[:-1]) / 2
    x = np.concatenate(
        [values, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), np.float32([1e30, -np.inf])]
    )
    got = run("Cast", x, to=code(dtype), engine=engine)
    assert got.dtype == dtype
    np.testing.assert_array_equal(got.astype("f4"), x.clip(values[0], values[-1]).astype(dtype).astype("f4"))


@pytest.mark.parametrize("name", NARROW)
def test_a_cast_to_a_narrow_float_rounds_once(name):
    check_rounding(name, REFERENCE)


def test_a_kernel_rounds_to_a_narrow_float_once(cpu_family):
    check_rounding("float8_e4m3fn", cpu_family)


@pytest.mark.parametrize(
    "kind, function",
    [("Div", np.floor_divide), ("Mod", np.mod), ("Max", np.maximum), ("Less", np.less), ("Mul", np.multiply)],
)
def test_uint64_past_the_sign_bit(kind, function):
    a, b = np.meshgrid(UINT64, UINT64)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(kind, a, b), function(a, b), strict=True)


def test_uint64_shifts_and_converts():
    np.testing.assert_array_equal(
        run("BitShift", UINT64[:, None], UINT64, direction="RIGHT"), UINT64[:, None] >> UINT64
    )
    floats = run("Cast", UINT64, to=code("f4"))
    np.testing.assert_array_equal(floats, UINT64.astype("f4"), strict=True)
    np.testing.assert_array_equal(run("Cast", floats[:-2], to=code("u8")), floats[:-2].astype("u8"), strict=True)
    assert run("ArgMax", UINT64).tolist() == [len(UINT64) - 1]
    with pytest.raises(pl.Unimplemented, match="an input is uint64"):
        run("ReduceMean", UINT64)


@pytest.mark.parametrize("source, target", [("f4", "u4"), ("i2", "f2"), ("f2", "i2"), ("u4", "i4"), ("f8", "u8")])
def test_a_bit_cast_keeps_every_bit(source, target):
    x = np.random.default_rng(0).integers(0, 256, (3, 64), "u1").view(source)
    x[0, 0] = np.array([-1], f"i{x.itemsize}").view(source)[0]
    got = run("BitCast", x, to=code(target))
    assert (got.dtype, got.shape, got.tobytes()) == (target, x.shape, x.tobytes())


@pytest.mark.parametrize("length", [65, 67, 400, 2 * 131, 8192])
def test_long_transforms(length):
    x = normal(2, length, 2)
    signal = x[..., 0] + 1j * x[..., 1].astype("f8")
    for got, expected in [
        (run("DFT", x), np.fft.fft(signal)),
        (run("DFT", x, inverse=1), np.fft.ifft(signal)),
        (run("DFT", x[..., :1], onesided=1), np.fft.rfft(signal.real)),
    ]:
        np.testing.assert_allclose(got[..., 0] + 1j * got[..., 1], expected, 1e-6, 1e-6)
    reals = run("DFT", x[:, : length // 2 + 1], np.array(length), inverse=1, onesided=1)
    np.testing.assert_allclose(reals[..., 0], np.fft.irfft(signal[:, : length // 2 + 1], length), 1e-6, 1e-6)


@pytest.mark.parametrize("size", [1, 2, 7])
def test_determinants(size):
    x = normal(2, 3, size, size)
    x[0, 0, :, 0] = 0
    np.testing.assert_allclose(run("Det", x), np.linalg.det(x), 1e-4, 1e-6)


def test_running_products():
    x = normal(3, 37)
    np.testing.assert_allclose(run("CumProd", x, np.array(1)), x.cumprod(1), 1e-5)


def test_samples_follow_their_probabilities():
    samples = run("Multinomial", np.log(np.float32([[1, 6, 3], [5, 1e-30, 5]])), sample_size=4000)
    assert samples.dtype == np.int32
    np.testing.assert_allclose(
        [np.bincount(row) / 4000 for row in samples], [[0.1, 0.6, 0.3], [0.5, 0, 0.5]], atol=0.03
    )


@pytest.mark.parametrize(
    "attributes",
    ["", ', mode = "max", sampling_ratio = 2', ', coordinate_transformation_mode = "output_half_pixel"'],
)
def test_roi_align(attributes):
    body = f"y = RoiAlign<output_height = 3, output_width = 2, spatial_scale = 0.5{attributes}>(x, regions, images)"
    check = checker(parse(body, "float[n, c, h, w] x, float[r, 4] regions, int64[r] images", "float[?, ?, ?, ?] y"))
    corners = 6 * normal(9, 2) + 6
    check(
        x=normal(2, 3, 9, 8), regions=np.hstack([corners, corners + 9 * abs(normal(2, 9).T)]), images=np.arange(9) % 2
    )


@pytest.mark.parametrize("options", ["strides = [2, 1], pads = [1, 0, 1, 1]", "dilations = [1, 2], storage_order = 1"])
def test_the_indices_of_max_pooling(options):
    body = f"y, i = MaxPool<kernel_shape = [3, 2], {options}>(x)"
    checker(parse(body, "float[n, c, h, w] x", "float[?, ?, ?, ?] y, int64[?, ?, ?, ?] i"))(
        x=normal(2, 3, 6, 7).round()
    )
