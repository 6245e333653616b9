"""Operators that are built from several graph operations, in forms that ONNX's node tests lack."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import primlib as pl
from primlib.interop.onnx import load
from tests.interop.onnx_cases import port

REFERENCE = pl.Engine("cpu")
RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def the_same_numbers_in_any_order():
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*dims):
    return RNG.normal(size=dims).astype("f4")


def model_of(kind, arrays, attributes, results):
    """One node on the inputs x0, x1... An array of None is an omitted input."""
    names = ["" if x is None else f"x{number}" for number, x in enumerate(arrays)]
    inputs = {name: np.asarray(x) for name, x in zip(names, arrays) if name}
    outputs = [port(f"y{i}", x) if x is not None else onnx.ValueInfoProto(name=f"y{i}") for i, x in enumerate(results)]
    node = onnx.helper.make_node(kind, names, [output.name for output in outputs], **attributes)
    graph = onnx.helper.make_graph([node], "g", [*map(port, inputs, inputs.values())], outputs)
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)], ir_version=10), inputs


def check(kind, *arrays, engine=REFERENCE, outputs=1, **attributes):
    """Compares one node with ONNX Runtime."""
    proto, inputs = model_of(kind, arrays, attributes, [None] * outputs)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(None, inputs)
    proto, _ = model_of(kind, arrays, attributes, expected)
    for got, want in zip(load(proto, engine).run(inputs).values(), expected, strict=True):
        tolerance = 3e-5 if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=str(attributes), strict=True)


@pytest.mark.parametrize(
    "equation, shapes",
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iji->j", [(3, 2, 3)]),
        ("i,j", [(2,), (3,)]),
        ("Ba,ac->", [(2, 3), (3, 4)]),
    ],
)
def test_einsum(equation, shapes):
    check("Einsum", *(normal(*dims) for dims in shapes), equation=equation)


def test_grid_sample_far_outside_the_image():
    x, grid = normal(2, 3, 4, 5), 2 * normal(2, 3, 6, 2)
    for mode, padding, corners in itertools.product(["nearest", "linear"], ["zeros", "border", "reflection"], [0, 1]):
        check("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)
    check("GridSample", x, grid, mode="cubic")


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_cubic_and_antialiased_resizing(coordinates):
    for sizes, (mode, antialias) in itertools.product([(16, 13), (4, 3)], [("cubic", 0), ("cubic", 1), ("linear", 1)]):
        options = {"mode": mode, "antialias": antialias, "exclude_outside": antialias}
        x, sizes = normal(1, 2, 9, 7), np.array([1, 2, *sizes])
        check("Resize", x, None, None, sizes, coordinate_transformation_mode=coordinates, **options)


def test_fourier_transforms_that_pad_or_cut():
    for length in 5, 12:
        check("DFT", normal(2, 8, 3, 2), np.int64(length), np.int64(1))
        check("DFT", normal(2, 8, 1), np.int64(length), onesided=1)
    check("STFT", normal(2, 40, 1), np.int64(3), normal(10))


def test_types_that_are_stored_in_more_bits_wrap_around():
    for dtype in "i2", "u2", "u4":
        x = np.array([np.iinfo(dtype).max, np.iinfo(dtype).min, 7], dtype)
        check("Add", x, x[::-1] + x)
        check("Cast", np.array([-1, 2**40 + 70000]), to=onnx.helper.np_dtype_to_tensor_dtype(x.dtype))


def test_scatters_with_repeated_and_negative_indices(engine):
    x, indices = normal(5, 4, 18), RNG.integers(-4, 4, (3, 6, 18))
    check("ScatterElements", x, indices, normal(3, 6, 18), axis=1, reduction="add", engine=engine)
    longs = RNG.integers(-(2**62), 2**62, (5, 4, 18))
    check("ScatterND", longs, np.array([[[0, 1], [-1, -2], [0, 1]]]), longs[:1, :3] + 1, engine=engine)
    check("ScatterND", longs, np.array([[1], [1]]), longs[:2] // 3, reduction="max", engine=engine)


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_top_k_with_ties(dtype):
    x = RNG.integers(0, 5, (3, 9, 2)).astype(dtype) + (2**60 if dtype == "i8" else 0)
    for largest in 0, 1:
        check("TopK", x, [4], axis=1, largest=largest, outputs=2)


def integers(dtype, *dims, bits=8):
    low = -(2 ** (bits - 1)) if dtype == "i1" else 0
    return RNG.integers(low, low + 2**bits, dims).astype(dtype)


def test_integer_products_with_zero_points(engine):
    """The weights have 7 bits, because ONNX Runtime saturates 16-bit sums on some processors."""
    a, b = integers("u1", 2, 5, 33), integers("i1", 33, 18, bits=7)
    check("MatMulInteger", a, b, np.uint8(131), integers("i1", 18, bits=4), engine=engine)
    x, weights, scales = integers("u1", 1, 4, 6, 5), integers("i1", 6, 2, 3, 3, bits=7), np.float32(RNG.random(6) / 99)
    inputs = x, np.float32(0.3), np.uint8(7), weights, scales, np.zeros(6, "i1"), np.float32(0.7), np.uint8(99)
    check("QLinearConv", *inputs, np.int32([900, -500] * 3), group=2, pads=[1, 1, 1, 1], engine=engine)


def test_a_dynamically_quantized_layer_is_one_integer_product():
    text = """<ir_version: 10, opset_import: ["" : 21]> g (float[n, 2] x) => (float[n, 2] y)
        <int8[2, 2] w = {1, -2, 3, 40}, float step = {0.5}, float[2] bias = {1, 2}> {
        q, scale, zero = DynamicQuantizeLinear(x) sums = MatMulInteger(q, w, zero) reals = Cast<to = 1>(sums)
        both = Mul(scale, step) scaled = Mul(reals, both) y = Add(scaled, bias) }"""
    proto = onnx.parser.parse_model(text)
    model, session = load(proto, REFERENCE), onnxruntime.InferenceSession(proto.SerializeToString())
    for x in normal(5, 2), abs(normal(3, 2)), np.zeros((1, 2), "f4"):
        np.testing.assert_allclose(model.run({"x": x})["y"], session.run(None, {"x": x})[0], 1e-5, 1e-5)
    assert "'y' [n]x2:f32:ab = Matmul+PostFormula" in str(model.program({"x": x}))


def test_new_formulas_on_opencl(cpu_family):
    check("Mod", 9 * normal(40), normal(40), fmod=1, engine=cpu_family)
    check("Atan", normal(40), engine=cpu_family)
    check("GridSample", normal(1, 2, 4, 5), normal(1, 3, 6, 2), mode="nearest", engine=cpu_family)


def test_noise_has_its_distribution_and_is_new_in_each_run():
    text = """<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (float[n] a, float[n] b, double[n] c) {
        a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
        b = RandomNormalLike(x)
        c = RandomUniformLike<low = -1.0, high = 3.0, seed = 1.5, dtype = 11>(x) }"""
    model, inputs = load(onnx.parser.parse_model(text), REFERENCE), {"x": np.zeros(40000)}
    a, b, c = model.run(inputs).values()
    np.testing.assert_allclose([a.mean(), a.std(), (abs(b) < 1).mean(), c.mean()], [3, 2, 0.6827, 1], atol=0.03)
    assert -1 <= c.min() < -0.99 and 2.99 < c.max() < 3
    correlations = np.corrcoef([a, b, c, model.run(inputs)["a"]]) - np.eye(4)
    assert abs(correlations).max() < 0.03
