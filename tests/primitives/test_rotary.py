"""Rotary embedding: the reference against ONNX Runtime, and the kernels against the reference."""

import numpy as np
import onnx
import onnxruntime
import pytest

import primlib as pl
from tests.support import check, run

D = pl.MemoryDesc
CPU = pl.Engine("cpu")
BOTH_PAIRINGS = pytest.mark.parametrize("interleaved", [False, True], ids=["half-split", "interleaved"])


def rotary(src, table, positions=None, **parameters):
    return pl.Rotary(src, table, table, positions and D(positions, "s32"), **parameters)


def onnx_runtime(inputs, **attributes):
    helper = onnx.helper
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    node = helper.make_node("RotaryEmbedding", list(inputs), ["dst"], **attributes)
    graph = helper.make_graph([node], "rotary", declared, [helper.make_empty_tensor_value_info("dst")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=10)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


@BOTH_PAIRINGS
@pytest.mark.parametrize("pairs", [4, 3], ids=["whole", "partial"])
@pytest.mark.parametrize("has_positions", [False, True])
@pytest.mark.parametrize("heads_axis", [1, 2], ids=["4 dims", "3 dims"])
def test_the_reference_agrees_with_onnx_runtime(interleaved, pairs, has_positions, heads_axis):
    rng = np.random.default_rng(0)
    src = rng.normal(size=(2, 3, 5, 8) if heads_axis == 1 else (2, 5, 3, 8)).astype("f4")
    angles = rng.uniform(-4, 4, (9, pairs) if has_positions else (2, 5, pairs)).astype("f4")
    theirs = {"src": src if heads_axis == 1 else src.reshape(2, 5, 24), "cos": np.cos(angles), "sin": np.sin(angles)}
    ours = theirs | {"src": src}
    if has_positions:
        theirs["positions"] = rng.integers(0, 9, (2, 5))
        ours["positions"] = np.expand_dims(theirs["positions"], heads_axis).astype("i4")
    else:
        ours |= {name: np.expand_dims(theirs[name], heads_axis) for name in ("cos", "sin")}
    want = onnx_runtime(theirs, interleaved=int(interleaved), rotary_embedding_dim=2 * pairs, num_heads=3)

    descs = {name: D(array.shape, "s32" if name == "positions" else "f32") for name, array in ours.items()}
    got = run(pl.PrimitiveDesc(CPU, pl.Rotary(**descs, interleaved=interleaved)), **ours)["dst"]
    np.testing.assert_allclose(got, want.reshape(src.shape), 1e-6, 1e-6)


@BOTH_PAIRINGS
@pytest.mark.parametrize(
    ("src", "table", "positions", "impl"),
    [
        (D((2, 3, 5, 64)), D((4, 32)), (2, 1, 5), "vector"),
        (D((2, 3, 5, 45), "f16"), D((4, 18), "f16"), (1, 1, 5), "vector"),
        (D((2, 3, 5, 40), "bf16", "acbd"), D((2, 1, 5, 16)), None, "vector"),
        (D((2, 3, 5, 7), "f32", "aBcd8b"), D((4, 3), "f32", "ba"), (2, 3, 1), "ref"),
    ],
    ids=["f32", "f16 with tails", "bf16 without positions", "blocked"],
)
def test_the_kernels_agree_with_the_reference(opencl, interleaved, src, table, positions, impl):
    op = rotary(src, table, positions, interleaved=interleaved)
    check(pl.PrimitiveDesc(opencl, op, impl=f"cl:rotary:{impl}"))


def test_a_position_outside_the_tables_gives_zeros(engine):
    pd = pl.PrimitiveDesc(engine, rotary(D((5, 3)), D((2, 1)), (5,)))
    src = [[1, 2, 3]] + [[np.nan, np.inf, 3]] * 4
    got = run(pd, src=src, cos=[[1], [0]], sin=[[0], [1]], positions=[1, 2, -1, 2**31 - 1, -(2**31)])["dst"]
    assert got.tolist() == [[-2, 1, 3]] + [[0, 0, 3]] * 4


@BOTH_PAIRINGS
def test_all_batches_and_lengths_share_one_source(opencl, interleaved):
    batch, length = pl.Dim("batch"), pl.Dim("length")
    op = rotary(D((batch, 2, length, 24)), D((4, 8)), (batch, 1, length), interleaved=interleaved)
    sources = set()
    for sizes in (1, 1), (3, 1), (2, 7):
        pd = pl.PrimitiveDesc(opencl, op.at(dict(zip(("batch", "length"), sizes))), impl="cl:rotary:vector")
        check(pd)
        sources.add(pl.Primitive(pd).source)
    assert len(sources) == 1


def test_the_vector_kernel_says_why_it_declines(opencl):
    op = rotary(D((4, 6, 8), "f32", "acb"), D((4, 1, 4)))
    reasons = {entry.name: entry.reason for entry in pl.dispatch(opencl, op).entries}
    assert "to read neighbours in memory" in reasons["cl:rotary:vector"]


@pytest.mark.parametrize(
    ("descs", "message"),
    [
        ((D((2, 7)), D((2, 4)), D((2, 4))), r"cos has 4 pairs; src \(2, 7\) has room for 3"),
        ((D((2, 8)), D((2, 4)), D((1, 4))), "sin has dims"),
        ((D((2, 8)), D((3, 4)), D((3, 4))), "cos has dims"),
        ((D((2, 8)), D((1, 3, 4)), D((1, 3, 4)), D((2,), "s32")), "has rank 3"),
        ((D((2, 8)), D((3, 4)), D((3, 4)), D((3,), "s32")), "positions has dims"),
        ((D((2, 8)), D((3, 4)), D((3, 4)), D((2,))), "positions is f32; it must be s32"),
        ((D((2, 8), "s8"), D((2, 4)), D((2, 4))), "src is s8"),
    ],
)
def test_a_wrong_problem_is_refused(descs, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.Rotary(*descs)
