"""ONNX's RNN, GRU and LSTM against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import primlib as pl
from primlib.interop.onnx import load

HIDDEN, INPUTS = 5, 3
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def model(kind, rng, **attributes):
    """A node with every optional input, whose length and batch are named dims."""
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    if "activations" in attributes:
        attributes["activations"] = attributes["activations"] * directions
    rows = GATES[kind] * HIDDEN
    constants = {"W": (rows, INPUTS), "R": (rows, HIDDEN), "B": (2 * rows,), "P": (3 * HIDDEN,)}
    inputs = {"X": ["length", "batch", INPUTS], "h": [directions, "batch", HIDDEN], "c": [directions, "batch", HIDDEN]}
    names = ["X", "W", "R", "B", "lengths", "h", "c", "P"][: 8 if kind == "LSTM" else 6]
    ranks = dict(list({"Y": 4, "Y_h": 3, "Y_c": 3}.items())[: 3 if kind == "LSTM" else 2])
    arrays = {name: rng.random((directions, *dims), np.float32) - 0.5 for name, dims in constants.items()}
    declared = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, inputs[name]) for name in names if name in inputs
    ]
    graph = helper.make_graph(
        [helper.make_node(kind, names, list(ranks), hidden_size=HIDDEN, **attributes)],
        kind,
        [*declared, helper.make_tensor_value_info("lengths", TensorProto.INT32, ["batch"])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * rank) for name, rank in ranks.items()],
        [numpy_helper.from_array(array, name) for name, array in arrays.items() if name in names],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), directions


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ["Tanh"]}),  # as PyTorch exports it
        ("RNN", {"activations": ["Relu"]}),
        ("RNN", {"activations": ["Sigmoid"]}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1, "activations": ["Sigmoid", "Tanh"]}),
        ("LSTM", {}),
        ("LSTM", {"activations": ["Sigmoid", "Tanh", "Tanh"]}),
    ],
)
def test_rows_of_different_lengths(tmp_path, kind, attributes, direction):
    rng = np.random.default_rng(0)
    proto, directions = model(kind, rng, direction=direction, **attributes)
    onnx.save(proto, tmp_path / "model.onnx")
    program = load(tmp_path / "model.onnx", pl.Engine("cpu"))
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for lengths in [4, 1, 3], [6]:
        inputs = {"X": rng.random((max(lengths), len(lengths), INPUTS), np.float32), "lengths": np.int32(lengths)}
        for name in "hc" if kind == "LSTM" else "h":
            inputs[name] = rng.random((directions, len(lengths), HIDDEN), np.float32)
        got = program.run(inputs)
        for output, expected in zip(session.get_outputs(), session.run(None, inputs)):
            np.testing.assert_allclose(got[output.name], expected, atol=2e-6, err_msg=output.name)


@pytest.mark.parametrize("attributes", [{"clip": 1.0}, {"input_forget": 1}, {"activations": ["Relu", "Tanh", "Tanh"]}])
def test_other_cells_are_refused_by_name(tmp_path, attributes):
    onnx.save(model("LSTM", np.random.default_rng(0), **attributes)[0], tmp_path / "model.onnx")
    with pytest.raises(pl.Unimplemented, match=next(iter(attributes))):
        load(tmp_path / "model.onnx", pl.Engine("cpu"))
