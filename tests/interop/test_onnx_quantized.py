"""Models as ONNX Runtime's quantizer writes them: they agree with ONNX Runtime, and they stay in integers."""

import math
import re

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import primlib as pl
from primlib.interop.onnx import load
from tests.graph.programs import operations

REFERENCE = pl.Engine("cpu")
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> model '
RESIDUAL = """(float[batch, 3, 12, 12] x) => (float[batch, 10] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
    b = Relu(a)
    c = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(b)
    d = Conv<pads = [1, 1, 1, 1], group = 8>(c, w2)
    e = Conv(d, w3, b1)
    f = Add(e, c)
    g = GlobalAveragePool(f)
    h = Flatten(g)
    y = Gemm<transB = 1>(h, w4, b4)
}"""
RESIDUAL_WEIGHTS = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1), "w4": (10, 8), "b4": (10,)}
BRANCHES = """(float[2, 4, 6, 6] x) => (float[2, 8, 3, 5] y) {
    a = Sigmoid(x)
    b = LeakyRelu<alpha = 0.2>(x)
    c = Mul(a, b)
    d = Concat<axis = 1>(c, b)
    e = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 0, 0], count_include_pad = 1>(d)
    f = MatMul(e, w)
    y = Softmax(f)
}"""
PERCEPTRON = """(float[batch, 5, 16] x) => (float[batch, 5, 8] y) {
    a = MatMul(x, w1)
    b = Relu(a)
    y = MatMul(b, w2)
}"""
PERCEPTRON_WEIGHTS = {"w1": (16, 24), "w2": (24, 8)}


def normal(*dims, seed=0):
    return np.random.default_rng(seed).standard_normal(dims, np.float32)


def model_of(text, **weights):
    """A weight is an array, or the dims of a random one."""
    model = onnx.parser.parse_model(HEADER + text)
    for seed, (name, given) in enumerate(weights.items(), 1):
        array = normal(*given, seed=seed) / 2 if isinstance(given, tuple) else np.asarray(given)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def quantized(model, x, folder, **options):
    """Weights of 7 bits, so that ONNX Runtime is exact on processors without VNNI too."""

    class Inputs(quantization.CalibrationDataReader):
        inputs = iter([{"x": x}])

        def get_next(self):
            return next(self.inputs, None)

    onnx.save(model, folder / "floats.onnx")
    paths = folder / "floats.onnx", folder / "integers.onnx"
    if "quant_format" in options:
        quantization.quantize_static(*paths, Inputs(), reduce_range=True, **options)
    else:
        quantization.quantize_dynamic(*paths, reduce_range=True, **options)
    return onnx.load(paths[1])


def agreeing_program(model, inputs, tolerance, engine=REFERENCE):
    """The tolerance is a share of the largest result. ONNX Runtime runs each operator as it is written."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    loaded = load(model, engine)
    for got, want in zip(loaded.run(inputs).values(), expected, strict=True):
        np.testing.assert_allclose(got, want, 0, tolerance * abs(want).max(), strict=True)
    return loaded.program(inputs)


def result_types(program):
    return re.findall(r"^\S+ \S+?:(\w+):", str(program), re.MULTILINE)


def weights_types(program):
    return [step.choice.op.weights.dtype for step in program._runner.schedule.steps]


ONE_LEVEL = 1.01 / 127  # of a result of 8 bits. A tie that is rounded the other way moves it by so much


@pytest.mark.parametrize("per_channel", [True, False])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QUInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8),
    ],
)
def test_a_residual_block_is_integer_products_with_their_requantization(
    tmp_path, form, activations, weights, per_channel
):
    x = normal(2, 3, 12, 12)
    options = {"quant_format": form, "activation_type": activations, "weight_type": weights, "per_channel": per_channel}
    program = agreeing_program(
        quantized(model_of(RESIDUAL, **RESIDUAL_WEIGHTS), x, tmp_path, **options), {"x": x}, ONE_LEVEL
    )
    kinds = [operation.partition("+")[0] for operation in operations(program)]
    assert kinds == ["Map", "ConvForward", "PoolForward", "ConvForward", "ConvForward", "Reduction", "Map", "Matmul"]
    assert result_types(program) == ["u8", "u8", "u8", "u8", "f32", "f32", "u8", "f32"]


def test_a_residual_block_runs_on_the_integer_kernels(tmp_path, opencl):
    x = normal(2, 3, 12, 12)
    model = quantized(model_of(RESIDUAL, **RESIDUAL_WEIGHTS), x, tmp_path, quant_format=QuantFormat.QDQ)
    program = agreeing_program(model, {"x": x}, ONE_LEVEL, opencl)
    assert opencl.backend.device.family == "gpu" or str(program).count(":int8_cpu") == 3


@pytest.mark.parametrize("form", QuantFormat)
def test_activations_joins_and_pools(tmp_path, form):
    x = normal(2, 4, 6, 6)
    model = quantized(model_of(BRANCHES, w=(3, 5)), x, tmp_path, quant_format=form, activation_type=QuantType.QUInt8)
    own = {node.op_type.removeprefix("QLinear") for node in model.graph.node if node.domain == "com.microsoft"}
    assert form == QuantFormat.QDQ or own == {"Sigmoid", "LeakyRelu", "Mul", "Concat", "AveragePool", "Softmax"}
    agreeing_program(model, {"x": x}, ONE_LEVEL)


@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8])
def test_dynamically_quantized_products_scale_their_own_sums(tmp_path, weights):
    x = normal(2, 5, 16)
    model = quantized(model_of(PERCEPTRON, **PERCEPTRON_WEIGHTS), x, tmp_path, weight_type=weights, per_channel=True)
    program = agreeing_program(model, {"x": x}, 1e-5)
    assert operations(program).count("Matmul+PostFormula") == 2
    assert "s32" not in result_types(program)


def test_a_dynamically_quantized_lstm_is_as_close_to_the_floats_as_the_runtime_is(tmp_path):
    text = """(float[7, 2, 6] x) => (float[7, 2, 2, 5] y) {
        y = LSTM<hidden_size = 5, direction = "bidirectional">(x, w, r, b)
    }"""
    x, floats = normal(7, 2, 6), model_of(text, w=(2, 20, 6), r=(2, 20, 5), b=(2, 40))
    model = quantized(floats, x, tmp_path, per_channel=True)
    assert "DynamicQuantizeLSTM" in [node.op_type for node in model.graph.node]
    agreeing_program(model, {"x": x}, 0.03)


@pytest.mark.parametrize(
    ("rows", "block", "high", "stored"), [(32, 16, 8, "s4"), (32, 16, 128, "s8"), (40, 16, 8, "s4")]
)
def test_weights_with_scales_by_blocks_stay_narrow(engine, rows, block, high, stored):
    text = f"""(float[3, {rows}] x) => (float[3, 12] y) {{
        w = DequantizeLinear<axis = 0, block_size = {block}>(q, scales, zero_points)
        y = MatMul(x, w)
    }}"""
    rng, blocks = np.random.default_rng(0), -(-rows // block)
    q, zero_points = (rng.integers(-high, high, (count, 12), np.int8) for count in (rows, blocks))
    model = model_of(text, q=q, scales=(blocks, 12), zero_points=zero_points)
    program = agreeing_program(model, {"x": normal(3, rows)}, 1e-5, engine)
    assert operations(program) == ["Matmul"]
    assert weights_types(program) == [stored]


def test_a_table_and_a_convolution_keep_their_weights_in_bytes():
    text = """(int64[2, 4] x) => (float[2, 3, 4] y) {
        table = DequantizeLinear<axis = 0>(rows, row_scales)
        w = DequantizeLinear<axis = 0>(q, scales, zero_points)
        found = Gather(table, x)
        y = Conv(found, w)
    }"""
    rng = np.random.default_rng(0)
    integers = {"rows": (9, 5), "q": (3, 4, 2), "zero_points": (3,)}
    arrays = {name: rng.integers(0, 256, dims, np.uint8) for name, dims in integers.items()}
    model = model_of(text, row_scales=(9,), scales=(3,), **arrays)
    listing = str(agreeing_program(model, {"x": rng.integers(-9, 9, (2, 4))}, 1e-5))
    assert "src_scales" in listing and "weights_scales" in listing


@pytest.mark.parametrize(("scale", "zero_point"), [(0.5, 3), (0.25, 3), (0.5, 4), (-0.5, 3)])
def test_a_maximum_is_requantized_unless_that_changes_nothing(scale, zero_point):
    text = """(uint8[1, 1, 256] x) => (uint8[1, 1, 128] y) <float s = {0.5}, uint8 z = {3}> {
        a = DequantizeLinear(x, scale, zero_point)
        b = MaxPool<kernel_shape = [2], strides = [2]>(a)
        y = QuantizeLinear(b, s, z)
    }"""
    model = model_of(text, scale=np.float32(scale), zero_point=np.uint8(zero_point))
    x = np.random.default_rng(0).permutation(256).astype("u1").reshape(1, 1, 256)
    program = agreeing_program(model, {"x": x}, 0)
    assert (operations(program) == ["PoolForward"]) == ((scale, zero_point) == (0.5, 3))


@pytest.mark.parametrize("zero_point", [0, 7, 128])
def test_with_scales_that_are_powers_of_two_every_tie_and_saturation_is_the_runtimes(zero_point):
    text = """(uint8[50, 4] x) => (uint8[50, 4] y) <float one = {1}, float two = {2}, float four = {4}> {
        a = DequantizeLinear(x, one, z)
        b = DequantizeLinear(w, one)
        product = MatMul(a, b)
        levels = QuantizeLinear(product, two, z)
        c = DequantizeLinear(levels, two, z)
        total = Add(c, a)
        y = QuantizeLinear(total, four, z)
    }"""
    rng = np.random.default_rng(0)
    model = model_of(text, w=rng.integers(-3, 4, (4, 4), np.int8), z=np.uint8(zero_point))
    program = agreeing_program(model, {"x": rng.integers(0, 256, (50, 4), np.uint8)}, 0)
    assert operations(program) == ["Matmul+PostFormula+PostFormula"]


def test_weights_of_four_bits_stay_in_four_bits():
    text = """(float[3, 32] x) => (float[3, 12] y) {
        w = DequantizeLinear<axis = 1, block_size = 16>(q, scales)
        y = Gemm<transB = 1>(x, w)
    }"""
    q = np.random.default_rng(0).integers(-8, 8, (12, 32)).astype(ml_dtypes.int4)
    assert weights_types(agreeing_program(model_of(text, q=q, scales=(12, 2)), {"x": normal(3, 32)}, 1e-5)) == ["s4"]


@pytest.mark.parametrize("mask", [[5, 2], [[1, 1, 1, 0, 0], [1, 0, 1, 1, 1]]])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_quantized_attention(mask, is_causal):
    text = f"""(uint8[2, 5, 8] x) => (float[2, 5, 8] y) <float s = {{0.02}}, uint8 z = {{120}}> {{
        y = com.microsoft.QAttention<num_heads = 2, unidirectional = {is_causal}>(x, w, bias, s, s, mask, z)
    }}"""
    rng, mask = np.random.default_rng(0), np.int32(mask)
    model = model_of(text, w=rng.integers(-64, 64, (8, 24), np.int8), bias=(24,), mask=mask)
    agreeing_program(model, {"x": rng.integers(0, 256, (2, 5, 8), np.uint8)}, 1e-5)


def test_quantized_embeddings():
    text = """(int32[2, 3] x, int32[2, 3] kinds, int32[2, 3] mask) => (float[2, 3, 8] y, int32[2] lengths)
    <float s = {0.02}, float t = {0.05}, uint8 z = {120}, uint8 u = {7}> {
        y, lengths = com.microsoft.QEmbedLayerNormalization(
            x, kinds, words, positions, segments, gain, shift, mask, s, t, s, t, s, z, z, u, u, z
        )
    }"""
    rng = np.random.default_rng(0)
    tables = {"words": (9, 8), "positions": (4, 8), "segments": (2, 8), "gain": (8,), "shift": (8,)}
    model = model_of(text, **{name: rng.integers(0, 256, dims, np.uint8) for name, dims in tables.items()})
    inputs = {"x": [[1, 8, 0], [3, 3, 5]], "kinds": [[0, 1, 1], [0, 0, 1]], "mask": [[1, 1, 0], [1, 0, 0]]}
    agreeing_program(model, {name: np.int32(rows) for name, rows in inputs.items()}, 1e-5)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zero_points, bias)",
        "q, s, z = DynamicQuantizeLinear(x)\n y = com.microsoft.MatMulIntegerToFloat(q, w, s, scales, z, zero_points)",
        """q, s, z = DynamicQuantizeLinear(x)
           y = com.microsoft.QGemm<alpha = 0.5, transA = 1>(q, s, z, w, scales, zero_points, sums)""",
        """q, s, z = DynamicQuantizeLinear(x)
           chosen = com.microsoft.QLinearWhere(flags, q, s, z, q, half, z, s, z)
           y = com.microsoft.DequantizeLinear(chosen, s, z)""",
    ],
)
def test_the_other_operators_of_the_runtime(nodes):
    rng = np.random.default_rng(0)
    w, zero_points = (rng.integers(-64, 64, dims, np.int8) for dims in ((6, 6), 6))
    others = {"sums": np.arange(6, dtype="i4") * 999, "flags": normal(6) > 0, "half": np.float32(0.005)}
    text = f"(float[6, 6] x) => (float[6, 6] y) {{ {nodes} }}"
    agreeing_program(
        model_of(text, w=w, scales=(6,), zero_points=zero_points, bias=(6,), **others), {"x": normal(6, 6)}, 1e-5
    )


@pytest.mark.parametrize(("name", "dtype", "tolerance"), [("float", "f4", 1e-5), ("float16", "f2", 4e-3)])
def test_a_layer_in_f16_fuses_as_in_f32_and_keeps_its_type(name, dtype, tolerance):
    text = f"""({name}[20, 16] x) => ({name}[20, 16] y) <int64[1] last = {{-1}}> {{
        a = MatMul(x, w)
        b = Add(a, shift)
        c = Sigmoid(b)
        d = Add(c, x)
        mean = ReduceMean(d, last)
        centred = Sub(d, mean)
        squares = Mul(centred, centred)
        variance = ReduceMean(squares, last)
        padded = Add(variance, epsilon)
        deviation = Sqrt(padded)
        normalized = Div(centred, deviation)
        y = Add(normalized, shift)
    }}"""
    weights = {"w": normal(16, 16, seed=1), "shift": normal(16, seed=2), "epsilon": np.float32(1e-3)}
    model = model_of(text, **{key: array.astype(dtype) for key, array in weights.items()})
    program = agreeing_program(model, {"x": normal(20, 16).astype(dtype)}, tolerance)
    assert operations(program) == ["Matmul+PostFormula", "LayerNormForward+PostFormula"]
    assert set(result_types(program)) == {f"f{8 * np.dtype(dtype).itemsize}"}


def test_a_cast_to_f16_still_rounds():
    text = """(float[2] x) => (float[2] y) {
        a = Add(x, x)
        b = Cast<to = 10>(a)
        y = Cast<to = 1>(b)
    }"""
    assert load(model_of(text), REFERENCE).run({"x": np.float32([1024.5, 1e5])})["y"].tolist() == [2048, np.inf]


def test_quantizing_saturates_and_takes_nan_as_0(engine):
    text = "(float[5] x) => (uint8[5] y) <float s = {0.5}, uint8 z = {9}> { y = QuantizeLinear(x, s, z) }"
    y = load(model_of(text), engine).run({"x": np.float32([np.nan, -np.inf, np.inf, 0.25, 0.75])})["y"]
    assert y.tolist() == [0, 0, 255, 9, 11]


def test_erf_is_accurate_and_reaches_its_limits(engine):
    x = np.float32([*np.linspace(-6, 6, 1201), *np.logspace(-30, 0, 31), -np.inf, np.inf, -1e30, np.nan])
    y = load(model_of("(float[n] x) => (float[n] y) { y = Erf(x) }"), engine).run({"x": x})["y"]
    np.testing.assert_allclose(y, list(map(math.erf, x)), 5e-7)
    assert (abs(y[abs(x) >= 5]) == 1).all()
