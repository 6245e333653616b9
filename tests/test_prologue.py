"""Prologues and dynamic scales: their checks, their stored forms, and the reference against other libraries."""

import json
import pickle

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import primlib as pl
from primlib import MemoryDesc as Desc
from primlib import codec
from primlib.bench.parse.grammar import expand

REFERENCE = pl.Engine("cpu")
RNG = np.random.default_rng(0)
X, OTHER, WEIGHTS, SCALE, SHIFT = (
    RNG.standard_normal(dims, np.float32) for dims in [(3, 64), (3, 64), (64, 20), (1, 64), (1, 64)]
)
ROW = Desc((1, 64))
MATMUL = pl.Matmul(Desc((3, 64)), Desc((64, 20)))


@pytest.mark.parametrize(
    ("prologue", "operands", "in_torch"),
    [
        (
            pl.Prologue.rms_norm(ROW, 0.25),
            {"prologue_scale": SCALE},
            lambda x, scale: torch.nn.functional.rms_norm(x, [64], scale[0], 0.25),
        ),
        (
            pl.Prologue.layer_norm(ROW, ROW),
            {"prologue_scale": SCALE, "prologue_shift": SHIFT},
            lambda x, scale, shift: torch.nn.functional.layer_norm(x, [64], scale[0], shift[0]),
        ),
        (pl.Prologue.gate(Desc((3, 64))), {"prologue_factor": OTHER}, lambda a, b: torch.nn.functional.silu(a) * b),
    ],
)
def test_a_prologue_agrees_with_pytorch(prologue, operands, in_torch):
    got = pl.functional.matmul(X, WEIGHTS, attr=pl.Attr(prologue=prologue), engine=REFERENCE, **operands)
    want = in_torch(*map(torch.from_numpy, [X, *operands.values()])).numpy() @ WEIGHTS
    np.testing.assert_allclose(got, want, atol=2e-5)


def test_dynamic_scales_agree_with_onnx_runtimes_accuracy_level_4():
    values, scales = RNG.integers(-8, 8, (20, 64)), RNG.uniform(0.5, 1, (20, 2)).astype(np.float32)
    nibbles = (values + 8).astype(np.uint8).reshape(20, 2, 32)
    arrays = {"w": nibbles[..., ::2] | nibbles[..., 1::2] << 4, "scales": scales.ravel()}
    sizes = {"K": 64, "N": 20, "bits": 4, "block_size": 32, "accuracy_level": 4}
    node = helper.make_node("MatMulNBits", ["x", *arrays], ["y"], domain="com.microsoft", **sizes)
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph([node], "g", *ports, [numpy_helper.from_array(a, name) for name, a in arrays.items()])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    [want] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})

    floats = (values * scales.repeat(32, 1)).T
    got = pl.functional.matmul(X, floats, attr=pl.Attr(dynamic_scales=32), engine=REFERENCE)
    np.testing.assert_allclose(got, want, atol=1e-4)
    assert abs(got - X @ floats).max() > 0.05


def test_a_short_last_group_has_its_own_scale_and_ties_go_to_even():
    src = [[127, 0.5, 1.5, 254, 3]]
    got = pl.functional.matmul(src, np.eye(5), attr=pl.Attr(dynamic_scales=3), engine=REFERENCE)
    assert got.tolist() == [[127, 0, 2, 254, 4]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pl.Prologue(norm="batch"), "norm is 'batch'"),
        (lambda: pl.Prologue(norm="rms", epsilon=-1), "epsilon is -1"),
        (lambda: pl.Prologue(lambda x, y: x, z=ROW), "cannot be traced"),
        (lambda: pl.Attr(prologue="rms"), "prologue has type str"),
        (lambda: pl.Attr(dynamic_scales=0), "dynamic_scales is 0"),
        (lambda: pl.SoftmaxForward(ROW).check_attr(pl.Attr(dynamic_scales=8)), "dynamic scales; Softmax.* takes none"),
        (
            lambda: MATMUL.check_attr(pl.Attr(prologue=pl.Prologue.gate(Desc((3, 20))))),
            r"prologue_factor has dims \(3, 20\)",
        ),
        (lambda: MATMUL.check_attr(pl.Attr(prologue=pl.Prologue.gate(Desc((3, 64), "s8")))), "it needs floats"),
        (lambda: MATMUL.check_attr(pl.Attr(dynamic_scales=8, scales={"src": pl.Quant()})), "nor src have scales"),
        (
            lambda: pl.Gather(ROW, Desc((1, 1), "s32")).check_attr(pl.Attr(scales={"src": pl.Quant()})),
            "need 4 or 8 bits",
        ),
    ],
)
def test_errors(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make()


def test_the_attributes_survive_json_and_pickle():
    attr = pl.Attr(prologue=pl.Prologue.layer_norm(ROW, ROW, 0.5), dynamic_scales=32)
    assert codec.decode(json.loads(json.dumps(codec.encode(attr)))) == pickle.loads(pickle.dumps(attr)) == attr


def test_attributes_without_them_are_saved_as_earlier_releases_read_them():
    assert list(codec.encode(pl.Attr())["Attr"]) == ["post_ops", "scales", "zero_points", "fpmath"]


@pytest.mark.parametrize("prologue", [pl.Prologue.rms_norm(ROW, 1e-6), pl.Prologue.gate(Desc((3, 64)))])
def test_the_bench_tool_spells_them(prologue):
    attr = pl.Attr(prologue=prologue, dynamic_scales=32)
    arguments = pl.PrimitiveDesc(REFERENCE, MATMUL, attr).bench_args()
    assert "--attr-scales=src:dynamic_fp:f32:1x32" in arguments
    [case] = expand(arguments)
    assert case.attr == attr
