"""ONNX models, built or exported on the spot, against ONNX Runtime and ONNX's node tests."""

import collections
import io

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

import primlib as pl
from primlib.cli import main
from primlib.interop.onnx import backend, load
from tools import onnx_nodes

REFERENCE = pl.Engine("cpu")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


def make(nodes, inputs, outputs, opset=17, **weights):
    ports = ([helper.make_tensor_value_info(name, *port) for name, port in each.items()] for each in (inputs, outputs))
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("acme", 1)]
    return helper.make_model(helper.make_graph(nodes, "g", *ports, tensors), opset_imports=opsets, ir_version=8)


def export(module, inputs, opset, **dynamic_axes):
    file, tensors = io.BytesIO(), tuple(map(torch.tensor, inputs.values()))
    names = {"input_names": list(inputs), "output_names": ["y"], "dynamic_axes": dynamic_axes}
    torch.onnx.export(module.eval(), tensors, file, opset_version=opset, dynamo=False, **names)
    return onnx.load_from_string(file.getvalue())


def assert_agrees(proto, model, inputs):
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(model.run(inputs)["y"], expected, atol=2e-5, strict=True)


class Encoder(nn.Module):
    def __init__(self, masking):
        super().__init__()
        self.masking, self.words, self.qkv, self.norm = masking, nn.Embedding(20, 8), nn.Linear(8, 24), nn.LayerNorm(8)
        nn.init.normal_(self.norm.weight)

    def forward(self, ids, mask):
        x, mask = self.words(ids), mask[:, None, None]
        q, k, v = (part.reshape(*ids.shape, 2, 4).transpose(1, 2) for part in self.qkv(x).split(8, -1))
        if self.masking == "fused":
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask > 0)
        elif self.masking == "added":
            mixed = (q @ k.transpose(2, 3) / 2 + (1.0 - mask) * -1e4).softmax(-1) @ v
        else:
            mixed = (q @ k.transpose(2, 3) * 0.5).masked_fill(mask == 0, torch.finfo().min).softmax(-1) @ v
        return nn.functional.gelu(self.norm(x + mixed.transpose(1, 2).flatten(2)))


def tokens(batch, length):
    return {"ids": np.arange(batch * length).reshape(batch, length) % 20, "mask": np.tri(batch, length, 2, np.int64)}


def test_onnx_node_tests_pass_or_are_refused():
    outcomes = {case.name: onnx_nodes.outcome(case, REFERENCE) for case in onnx_nodes.cases()}
    assert {name: reason for name, (status, reason) in outcomes.items() if status == "wrong"} == {}
    assert collections.Counter(status for status, _ in outcomes.values())["passed"] > 700


def test_a_convolutional_network(engine):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU6(), nn.AvgPool2d(3, 2, 1, ceil_mode=True)
    layers += nn.ConvTranspose2d(8, 4, 3, 2, 1, 1, groups=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)
    inputs = {"x": np.random.default_rng(0).normal(size=(2, 3, 12, 11)).astype("f4")}
    proto = export(nn.Sequential(*layers), inputs, 13)
    assert_agrees(proto, load(proto, engine), inputs)


@pytest.mark.parametrize("masking, opset", [("added", 11), ("filled", 13), ("fused", 17), ("added", 20)])
def test_an_encoder_with_dynamic_dims_gets_fused_attention(masking, opset):
    axes = {0: "batch", 1: "length"}
    proto = export(Encoder(masking), tokens(2, 5), opset, ids=axes, mask=axes)
    model = load(proto, REFERENCE)
    assert model.inputs["ids"] == (("batch", "length"), np.int64)
    for inputs in tokens(2, 5), tokens(1, 9):
        assert_agrees(proto, model, inputs)
        listing = str(model.program(inputs))
        assert "Attention" in listing and "LayerNorm" in listing and "Softmax" not in listing
    assert model.program(tokens(2, 5)) is model.program(tokens(2, 5))


def test_an_encoder_on_opencl(opencl):
    proto = export(Encoder("added"), tokens(2, 5), 14)
    assert_agrees(proto, load(proto, opencl), tokens(2, 5))


def test_integers_keep_their_digits(engine):
    port = TensorProto.INT64, [2]
    nodes = [helper.make_node("Add", ["x", "one"], ["sum"]), helper.make_node("Div", ["sum", "two"], ["y"])]
    model = load(make(nodes, {"x": port}, {"y": port}, one=np.int64(1), two=np.int64(2)), engine)
    assert model.run({"x": [2**30 + 1, -4]})["y"].tolist() == [2**29 + 1, -1]
    with pytest.raises(pl.InvalidArgument, match=r"'x'.* s32 holds"):
        model.run({"x": [2**31, 0]})


def test_everything_unsupported_is_listed_at_once():
    port = TensorProto.FLOAT, [1, 1, 2]
    nodes = [
        helper.make_node("Det", ["x"], ["a"]),
        helper.make_node("Det", ["a"], ["b"]),
        helper.make_node("Magic", ["b"], ["c"], domain="acme"),
        helper.make_node("RandomUniform", [], ["noise"], shape=[1]),
        helper.make_node("Resize", ["c", "", "scales"], ["y"], mode="cubic"),
    ]
    with pytest.raises(pl.Unimplemented) as caught:
        load(make(nodes, {"x": port, "s": (TensorProto.STRING, [1])}, {"y": port}, scales=np.ones(3, "f4")), REFERENCE)
    assert [line.strip() for line in str(caught.value).splitlines()[1:]] == [
        "'s' has the type string",
        "operator Det (2 nodes)",
        "operator RandomUniform",
        "operator Resize with mode='cubic'",
        "operator acme.Magic",
    ]


@pytest.fixture
def lookup(tmp_path):
    """A model whose weights lie in a file of their own."""
    inputs, outputs = {"ids": (TensorProto.INT64, ["n"])}, {"file": (TensorProto.FLOAT, ["n"])}
    proto = make([helper.make_node("Gather", ["w", "ids"], ["file"])], inputs, outputs, w=np.float32([5, 6, 7]))
    (tmp_path / "model").mkdir()
    onnx.save(proto, tmp_path / "model/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    return tmp_path / "model/m.onnx"


@pytest.mark.parametrize(
    "inputs, message",
    [
        ({"ids": [3]}, "'ids' has values from 3 to 3; it indexes 3 elements"),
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
