"""ONNX models against ONNX Runtime and ONNX's node tests.

PyTorch 2.13's TorchScript exporter wrote those in exported/, at the opset in their names. An encoder is one layer of
attention and layer normalization, whose mask is added, is filled in, or goes through `scaled_dot_product_attention`.
"""

import collections
import gc
import weakref
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import primlib as pl
from primlib.cli import main
from primlib.interop.onnx import backend, load, reading
from primlib.interop.onnx import model as models
from primlib.interop.onnx.ahead import ModelPreparer
from tests.graph.programs import allocations
from tests.interop.onnx_cases import FAMILIES, Case, agreements_at_other_sizes, agrees
from tools import onnx_nodes

REFERENCE = pl.Engine("cpu")
EXPORTED = Path(__file__).with_name("exported")


def make(nodes, inputs, outputs, opset=17, **weights):
    ports = ([helper.make_tensor_value_info(name, *port) for name, port in each.items()] for each in (inputs, outputs))
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("acme", 1)]
    return helper.make_model(helper.make_graph(nodes, "g", *ports, tensors), opset_imports=opsets, ir_version=8)


def parse(text, opset=17, functions=""):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "own": 1]> g {text} {functions}')


def assert_agrees(path, model, inputs):
    [expected] = onnxruntime.InferenceSession(path).run(None, inputs)
    np.testing.assert_allclose(model.run(inputs)["y"], expected, atol=2e-5, strict=True)


def tokens(batch, length):
    return {"ids": np.arange(batch * length).reshape(batch, length) % 20, "mask": np.tri(batch, length, 2, np.int64)}


@pytest.mark.long
def test_onnx_node_tests_pass_or_are_refused():
    """Most of the tests that spell out a function body are left out, because they are long and alike."""
    cases = [case for number, case in enumerate(onnx_nodes.cases()) if "_expanded" not in case.name or number % 5 == 0]
    outcomes = {case.name: onnx_nodes.outcome(case, REFERENCE) for case in cases}
    assert {name: reason for name, (status, reason) in outcomes.items() if status == "wrong"} == {}
    assert collections.Counter(status for status, _ in outcomes.values())["passed"] > 1450


@pytest.mark.parametrize("family", FAMILIES)
def test_random_operators_agree_with_onnx_runtime(family):
    seeds = range(FAMILIES.index(family), 20 * len(FAMILIES), len(FAMILIES))
    assert sum(agrees(Case(seed), REFERENCE) for seed in seeds) >= 10


def test_random_operators_with_dynamic_dims_agree_at_other_sizes():
    assert sum(agreements_at_other_sizes(Case(seed), REFERENCE) for seed in range(8 * len(FAMILIES))) >= 250


def test_a_convolutional_network(engine):
    path, x = EXPORTED / "convolutions-13.onnx", np.random.default_rng(0).normal(size=(2, 3, 12, 11)).astype("f4")
    assert_agrees(path, load(path, engine), {"x": x})


@pytest.mark.parametrize("name", ["added-11", "filled-13", "fused-17", "added-20"])
def test_an_encoder_with_dynamic_dims_gets_fused_attention(name):
    model = load(path := EXPORTED / f"encoder-{name}.onnx", REFERENCE)
    assert model.inputs["ids"] == (("batch", "length"), np.int64)
    for inputs in tokens(2, 5), tokens(1, 9):
        assert_agrees(path, model, inputs)
        listing = str(model.program(inputs))
        assert "Attention" in listing and "LayerNorm" in listing and "Softmax" not in listing
    assert model.program(tokens(2, 5)) is model.program(tokens(1, 9))


def test_an_encoder_on_opencl(opencl):
    path = EXPORTED / "encoder-added-11.onnx"
    assert_agrees(path, load(path, opencl), tokens(2, 5))


def test_a_model_at_three_lengths_holds_its_weights_once(engine):
    rng = np.random.default_rng(0)
    first, second = rng.integers(-2, 3, (2, 256, 256)).astype("f4")
    nodes = [helper.make_node("MatMul", ["x", "a"], ["h"]), helper.make_node("Gemm", ["h", "b"], ["y"], transB=1)]
    port = TensorProto.FLOAT, ["length", 256]
    model = load(make(nodes, {"x": port}, {"y": port}, a=first, b=second), engine)
    with allocations(engine) as sizes:
        for length in 5, 12, 17:
            x = rng.integers(-2, 3, (length, 256)).astype("f4")
            np.testing.assert_array_equal(model.run({"x": x})["y"], x @ first @ second.T)
    assert [size for size in sizes if size >= first.nbytes] == [first.nbytes + second.nbytes]


def test_integers_keep_their_digits(engine):
    port = TensorProto.INT64, [2]
    nodes = [helper.make_node("Add", ["x", "one"], ["sum"]), helper.make_node("Div", ["sum", "two"], ["y"])]
    model = load(make(nodes, {"x": port}, {"y": port}, one=np.int64(1), two=np.int64(2)), engine)
    assert model.run({"x": [2**62 + 1, -4]})["y"].tolist() == [2**61 + 1, -1]


def test_integers_need_no_f64(monkeypatch):
    monkeypatch.setattr(pl.Engine, "has_f64", False)
    model = load(parse("(int64[n] x) => (int64[1] y) { s = Mul(x, x) y = ReduceSum(s) }"), REFERENCE)
    assert model.run({"x": [2**31 - 1, 3]})["y"] == (2**31 - 1) ** 2 + 9
    assert "f64" not in str(model.program({"x": [1]}))


@pytest.mark.parametrize(
    "body, opset, want",
    [
        ("s = Constant<value = float[2] {1, 0.7}>() r = Resize(x, , s) y = Shape(r)", 13, [1, 7]),
        (
            "c = Constant<value_ints = [4, 5]>() a = Constant<value_ints = [-9]>() b = Constant<value_ints = [-1]>()"
            "y = Slice(c, a, a, , b)",
            13,
            [4],
        ),
        (
            "c = Constant<value = float[1, 1, 3] {1, 2, 3}>()"
            "p = MaxPool<kernel_shape = [2], pads = [1, 1]>(c) s = Squeeze(p) y = Cast<to = 7>(s)",
            13,
            [1, 2, 3, 3],
        ),
        (
            "q = Constant<value = float[1, 1, 2, 1] {0, 0}>() v = Constant<value = float[1, 1, 2, 1] {2, 4}>()"
            "m = Constant<value = bool[2, 1] {1, 1}>() a = Attention(q, q, v, m) s = Squeeze(a) y = Cast<to = 7>(s)",
            23,
            [3, 3],
        ),
    ],
)
def test_where_onnx_own_evaluator_differs(body, opset, want):
    model = load(parse(f"(float[1, 10] x) => (int64[n] y) {{ {body} }}", opset), REFERENCE)
    assert model.run({"x": np.zeros((1, 10))})["y"].tolist() == want


@pytest.mark.parametrize(
    "body, message",
    [
        ("y = ConstantOfShape(big)", "it needs a constant of dims"),
        ("y = Expand(one, big)", "it needs a constant of dims"),
        ("n = ReduceProd<keepdims = 0>(big) f = Cast<to = 1>(n) y = Range(one, f, one)", "it needs a constant of dims"),
        ("y = Add(x, big)", "B is int64; it needs the type of the inputs before it, float32"),
        ("y = Gather(x, x)", "indices is float32; it must be one of int32, int64"),
        ('y = Sum(x, "", x)', "data_0 is missing"),
    ],
)
def test_senseless_nodes_are_refused_at_once(body, message):
    proto = parse(f"(float[1] x) => (float[n] y) <int64[2] big = {{50000, 50000}}, float one = {{1}}> {{ {body} }}")
    with pytest.raises(pl.Error, match=message):
        load(proto, REFERENCE).run({"x": [0]})


def test_functions_that_multiply_are_refused(monkeypatch):
    def doubling(depth):
        head = '<domain: "own", opset_import: ["" : 17, "own": 1]>'
        calls = (f"{head} f{i} (a) => (c) {{ b = own.f{i + 1}(a) c = own.f{i + 1}(b) }}" for i in range(depth))
        last = f"{head} f{depth} (a) => (c) {{ c = Add(a, a) }}"
        return parse("(float x) => (float y) { y = own.f0(x) }", functions=" ".join([*calls, last]))

    monkeypatch.setattr(reading, "MAX_MODEL_NODES", 1000)
    assert load(doubling(2), REFERENCE).run({"x": 1})["y"] == 16
    with pytest.raises(pl.Unimplemented, match="more than 1000 nodes"):
        load(doubling(40), REFERENCE)


def test_names_stay_text(cpu_family, capsys, tmp_path):
    name, port = "*/ ${1} [red]\x1b[2J\n", (TensorProto.FLOAT, [2])
    node = helper.make_node("Neg", [name], [name * 2], name=name)
    onnx.save(proto := make([node], {name: port}, {name * 2: port}), tmp_path / "m.onnx")
    model = load(proto, cpu_family)
    assert model.run({name: [1, 2]})[name * 2].tolist() == [-1, -2]
    assert main(["run", str(tmp_path / "m.onnx"), "--engine=cpu", "--profile"]) == 0
    assert (printed := capsys.readouterr().out).count(repr(name)) == 2 and "\x1b" not in printed
    for proto.graph.node[0].domain, proto.graph.node[0].op_type in ("acme", name), ("", name):
        onnx.save(proto, tmp_path / "m.onnx")
        assert main(["run", str(tmp_path / "m.onnx"), "--engine=cpu"]) == 2
        assert r"[red]\x1b" in capsys.readouterr().err


@pytest.mark.parametrize("opset", [11, 17])
def test_large_weights_are_read_once_and_the_proto_is_left_alone(opset):
    port, weights = (TensorProto.FLOAT, [100]), np.arange(100, dtype="f4")
    proto = make([helper.make_node("Add", ["x", "w"], ["y"])], {"x": port}, {"y": port}, opset, w=weights)
    before, model = proto.SerializeToString(), load(proto, REFERENCE)
    assert list(model.inputs) == ["x"] and proto.SerializeToString() == before
    np.testing.assert_array_equal(model.run({"x": weights})["y"], 2 * weights)


def test_old_shapes_are_let_go_without_a_collection():
    text = "(float[2] x, int64[2] size) => (float[n, 2] y) { w = ConstantOfShape(size) y = Add(x, w) }"
    model, held = load(parse(text), REFERENCE), []
    gc.disable()
    try:
        for size in range(20):
            program = model.program({"x": np.zeros(2), "size": [size, 2]})
            held += map(weakref.ref, [program._runner, *program._graph.constants.values()])
    finally:
        gc.enable()
    assert sum(item() is not None for item in held) == 2 * models.MAX_PROGRAMS


def test_everything_unsupported_is_listed_at_once():
    port = TensorProto.FLOAT, [1, 1, 2]
    nodes = [
        helper.make_node("ImageDecoder", ["x"], ["a"]),
        helper.make_node("ImageDecoder", ["a"], ["b"]),
        helper.make_node("Magic", ["b"], ["c"], domain="acme"),
        helper.make_node("MemcpyToHost", ["x"], ["normalized"]),
        helper.make_node("Resize", ["c", "", "scales"], ["y"], mode="area"),
    ]
    proto = make(nodes, {"x": port, "s": (TensorProto.STRING, [1])}, {"y": port}, 20, scales=np.ones(3, "f4"))
    with pytest.raises(pl.Unimplemented) as caught:
        load(proto, REFERENCE)
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "'s' has the type string",
        "operator ImageDecoder (2 nodes)",
        "operator MemcpyToHost",
        "operator Resize with mode='area'",
        "operator acme.Magic",
    ]


@pytest.fixture
def lookup(tmp_path):
    """A model whose weights lie in a file of their own."""
    inputs, outputs = {"ids": (TensorProto.INT64, ["n"])}, {"file": (TensorProto.FLOAT, ["n"])}
    nodes = [helper.make_node("Transpose", ["ids"], ["same"]), helper.make_node("Gather", ["w", "same"], ["file"])]
    proto = make(nodes, inputs, outputs, w=np.float32([5, 6, 7]))
    (tmp_path / "model").mkdir()
    onnx.save(proto, tmp_path / "model/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    return tmp_path / "model/m.onnx"


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"ids": [3]}, "'ids' has values from 3 to 3; it indexes 3 elements"),
        ({"ids": [-4]}, "'ids' has values from -4 to -4"),
        ({"ids": [[0]]}, r"'ids' has shape \(1, 1\); the model needs \('n',\)"),
        ({"ids": [0.5]}, "'ids' has dtype float64; the model needs int64"),
        ({"id": [0]}, r"the inputs given are \['id'\]; the model needs a dict of \['ids'\]"),
    ],
)
def test_bad_inputs_are_named(lookup, inputs, message):
    model = load(lookup, REFERENCE)
    assert model.run({"ids": [-1, 0]})["file"].tolist() == [7, 5]
    with pytest.raises(pl.InvalidArgument, match=message):
        model.run(inputs)


@pytest.mark.parametrize("location", ["../w.bin", "{folder}/w.bin", "link.bin"])
def test_weights_outside_the_folder_are_refused(lookup, location):
    outside = lookup.with_name("w.bin").rename(lookup.parents[1] / "w.bin")
    lookup.with_name("link.bin").symlink_to(outside)
    proto = onnx.load(lookup, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(folder=outside.parent)
    lookup.write_bytes(proto.SerializeToString())
    with pytest.raises(pl.InvalidArgument, match="it must stay inside the model's folder"):
        load(lookup, REFERENCE)
    with pytest.raises(pl.InvalidArgument, match="is loaded by its path"):
        load(proto, REFERENCE)


def test_weights_in_a_hubs_cache_load(lookup, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, link in enumerate([lookup, lookup.with_name("w.bin")]):
        link.rename(tmp_path / f"blobs/{number}")
        link.symlink_to(f"../blobs/{number}")
    assert load(lookup, REFERENCE).run({"ids": [2]})["file"].tolist() == [7]
    proto = onnx.load(lookup, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../blobs/1"
    lookup.write_bytes(proto.SerializeToString())
    with pytest.raises(pl.InvalidArgument, match="it must stay inside the model's folder"):
        load(lookup, REFERENCE)


@pytest.mark.parametrize("size", [2, 100])
def test_an_initializer_that_is_an_input_is_a_default(size, tmp_path):
    port, x = (TensorProto.FLOAT, [size]), np.arange(size, dtype="f4")
    nodes = [helper.make_node("Mul", ["x", "gain"], ["a"]), helper.make_node("Add", ["a", "shift"], ["b"])]
    nodes.append(helper.make_node("Reshape", ["b", "dims"], ["y"]))
    inputs = {"x": port, "gain": port, "dims": (TensorProto.INT64, [2])}
    proto = make(nodes, inputs, {"y": (TensorProto.FLOAT, ["m", "n"])}, gain=x, shift=x, dims=[1, -1])
    onnx.save(proto, tmp_path / "m.onnx")
    for model in [load(tmp_path / "m.onnx", REFERENCE) for _ in range(2)]:
        assert (list(model.inputs), list(model.optional_inputs)) == (["x"], ["gain", "dims"])
        for given, want in ({"gain": -x}, [x - x * x]), ({}, [x + x * x]), ({"dims": [-1, 1]}, (x + x * x)[:, None]):
            np.testing.assert_array_equal(model.run({"x": x, **given})["y"], want)
        np.testing.assert_array_equal(model.run({"x": x, "dims": [2, -1]})["y"], (x + x * x).reshape(2, -1))
        with pytest.raises(pl.InvalidArgument, match="the inputs given are"):
            model.run({"x": x, "shift": x})


def test_a_shape_that_has_a_default_does_not_keep_a_model_from_compiling_ahead():
    text = "(float[2, 3] x, int64[2] dims) => (float[m, n] y) {} {{ y = Reshape(x, dims) }}"
    assert ModelPreparer(load(parse(text.format("<int64[2] dims = {3, 2}>")), REFERENCE)).prepare({"x": (2, 3)})
    with pytest.raises(pl.Unimplemented, match=r"the values of \['dims'\] decide dims"):
        ModelPreparer(load(parse(text.format("")), REFERENCE))


def test_a_constant_output_on_the_device_has_the_type_that_stores_it():
    text = """(float[1] x) => (int16[1] short, double fine, uint64[1] huge)
        <int16[1] short = {-3}, double fine = {0.1}, uint64[1] huge = {18446744073709551615}> {}"""
    results = load(parse(text), REFERENCE).run({"x": [0]}, on_device=["short", "fine", "huge"])
    stored = [(memory.desc.dtype, *memory.to_numpy().tolist()) for memory in results.values()]
    assert stored == [("s32", -3), ("f64", 0.1), ("s64", -1)]


@pytest.mark.parametrize("index", [-1, 3])
@pytest.mark.parametrize(
    "node",
    [
        "y = RotaryEmbedding(x, table, table, i)",
        "flat = Squeeze(i, axis) y = RoiAlign(x, box, flat)",
        "one = Slice(x, axis, ends, last) at = Unsqueeze(i, first) y = MaxUnpool<kernel_shape = [1, 1]>(one, at)",
    ],
)
def test_an_index_that_does_not_count_from_the_end_may_not_be_negative(node, index):
    constants = """float[3, 1] table = {1, 1, 1}, float[1, 4] box = {0, 0, 1, 1}, int64[1] axis = {0},
        int64[1] ends = {1}, int64[1] last = {3}, int64[2] first = {0, 1}"""
    x = np.ones((1, 1, 1, 2), "f4")
    as_input = f"(float[1, 1, 1, 2] x, int64[1, 1] i) => (float[a, b, c, d] y) <{constants}> {{ {node} }}"
    model = load(parse(as_input, opset=23), REFERENCE)
    assert model.run({"x": x, "i": [[0]]})["y"].any()
    with pytest.raises(pl.InvalidArgument, match=f"'i' has values from {index} to {index}"):
        model.run({"x": x, "i": [[index]]})
    constants += f", int64[1, 1] i = {{{index}}}"
    as_constant = f"(float[1, 1, 1, 2] x) => (float[a, b, c, d] y) <{constants}> {{ {node} }}"
    with pytest.raises(pl.InvalidArgument, match=f"indices has values from {index} to {index}"):
        load(parse(as_constant, opset=23), REFERENCE).run({"x": x})


@pytest.mark.parametrize("name, size", [("m.onnx", 0), ("m.onnx", 40), ("w.bin", 5)])
def test_a_truncated_file_is_named(lookup, name, size):
    lookup.with_name(name).write_bytes(lookup.with_name(name).read_bytes()[:size])
    with pytest.raises(pl.InvalidArgument, match=r"m\.onnx is not a valid ONNX model"):
        load(lookup, REFERENCE)


def test_the_command(lookup, tmp_path, capsys):
    np.save(tmp_path / "ids.npy", [2, 1])
    start = ["run", str(lookup), "--engine=cpu", "--runs=1", f"--output={tmp_path}/out.npz"]
    assert main([*start, f"--input={tmp_path}/ids.npy", "--profile"]) == 0
    assert np.load(tmp_path / "out.npz")["file"].tolist() == [7, 6]
    assert main([*start, "--dim=n=4"]) == 0
    assert "'file': float32 (4,)" in capsys.readouterr().out
    for option, message in ("--dim=m=4", "one of the dynamic dims, ['n']"), (f"--input={lookup}", "not a .npy file"):
        assert main([*start, option]) == 2
        assert message in capsys.readouterr().err


def test_the_backend_runs_a_single_node():
    results = backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [np.float32([1, -2])], engine=REFERENCE)
    assert results["y"].tolist() == results[0].tolist() == [-1, 2]
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
