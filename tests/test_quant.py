"""Scales and zero points: the reference against PyTorch, and kernels against the reference."""

import dataclasses
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.ao.quantization.fx import _decomposed as decomposed

import primlib as pl
from tests import strategies
from tests.support import check, run

M, Q = pl.MemoryDesc, pl.Quant
REFERENCE = pl.Engine("cpu")


def test_a_quantized_convolution_agrees_with_pytorch():
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (2, 4, 6, 6), "u1"), rng.integers(-128, 128, (6, 2, 3, 3), "i1")
    bias, scales = rng.normal(size=6).astype("f4"), np.float32(2.0 ** rng.integers(-9, -6, 6))
    op = pl.ConvForward(M(x.shape, "u8"), M(w.shape, "s8"), M((6,)), M((2, 6, 6, 6), "u8"), padding=1, groups=2)
    attr = pl.Attr(
        [pl.PostEltwise("relu")], scales={"src": Q(), "weights": Q(1), "dst": Q()}, zero_points={"src": Q(), "dst": Q()}
    )
    got = run(
        pl.PrimitiveDesc(REFERENCE, op, attr),
        **{"src": x, "src_scales": [1 / 32], "src_zero_points": [120], "weights": w, "weights_scales": scales},
        **{"bias": bias, "dst_scales": [1 / 8], "dst_zero_points": [7]},
    )
    real_x = decomposed.dequantize_per_tensor(torch.tensor(x), 1 / 32, 120, 0, 255, torch.uint8)
    real_w = decomposed.dequantize_per_channel(torch.tensor(w), torch.tensor(scales), None, 0, -128, 127, torch.int8)
    y = torch.conv2d(real_x, real_w, torch.tensor(bias), padding=1, groups=2).relu()
    np.testing.assert_array_equal(got["dst"], decomposed.quantize_per_tensor(y, 1 / 8, 7, 0, 255, torch.uint8))


def test_grouped_weights_agree_with_pytorch():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(3, 32)).astype("f4"), rng.integers(-8, 8, (32, 5), "i1")
    scales, zero_points = rng.random((4, 5), "f4"), rng.integers(-3, 4, (4, 5), "i1")
    grouped = {"weights": Q(3, groups=(8, 1))}
    pd = pl.PrimitiveDesc(
        REFERENCE, pl.Matmul(M(x.shape), M(w.shape, "s4")), pl.Attr(scales=grouped, zero_points=grouped)
    )
    got = run(pd, src=x, weights=w, weights_scales=scales, weights_zero_points=zero_points)
    arguments = (torch.tensor(array.T.copy()) for array in (w, scales, zero_points))
    real = decomposed.dequantize_per_channel_group(*arguments, -8, 7, torch.int8, 8)
    np.testing.assert_allclose(got["dst"], x @ real.numpy().T, atol=1e-5)


@st.composite
def quantized(draw, ops, groups=(1,)):
    op = draw(ops)
    types = {
        "src": ["u8", "s8", "f16"],
        "weights": ["s8", "u8"] + ["s4"] * bool(op.takes_int4),
        "dst": ["f32", "s8", "s32"],
    }
    chosen = {
        name: M(desc.dims, draw(st.sampled_from(types[name]))).like(desc)
        for name, desc in op.descs.items()
        if name in types
    }
    op = dataclasses.replace(op, **chosen)
    return op, pl.Attr(draw(strategies.attrs(op, 1)).post_ops, **draw(strategies.quantizations(op, groups)))


@pytest.mark.parametrize(
    "ops",
    [strategies.convs(["forward"]), strategies.matmuls(max_depth=70), strategies.reorders()],
    ids=["conv", "matmul", "reorder"],
)
def test_kernels_match_the_reference(opencl, ops):
    @settings(max_examples=4)
    @given(quantized(ops, (1, 4, 3)))
    def matches(problem):
        check(pl.PrimitiveDesc(opencl, *problem))

    matches()


def test_padding_adds_zero_not_minus_the_zero_point(engine):
    op = pl.ConvForward(M((1, 1, 2), "u8"), M((1, 1, 3), "s8"), dst=M((1, 1, 2), "s32"), padding=1)
    pd = pl.PrimitiveDesc(engine, op, pl.Attr(zero_points={"src": Q()}))
    assert run(pd, src=[[[11, 12]]], weights=[[[1, 1, 1]]], src_zero_points=[10])["dst"].tolist() == [[[3, 3]]]


def test_a_reorder_within_one_type_still_scales(engine):
    for dst in M((2, 16)), M((2, 16), layout="ba"):
        pd = pl.PrimitiveDesc(engine, pl.Reorder(M((2, 16)), dst), pl.Attr(scales={"src": Q()}))
        assert (run(pd, src=np.ones((2, 16)), src_scales=[3])["dst"] == 3).all()


def test_arguments_hold_only_the_masked_dims():
    attr = pl.Attr(scales={"src": Q(), "weights": Q(3, dtype="f16", groups=(32, 1))}, zero_points={"weights": Q(2)})
    descs = pl.PrimitiveDesc(REFERENCE, pl.Matmul(M((2, 70)), M((70, 5), "s8")), attr).descs
    added = [descs[name] for name in ("src_scales", "weights_scales", "weights_zero_points")]
    assert added == [M((1,)), M((3, 5), "f16"), M((5,), "s32")]


def test_attributes_stay_frozen_and_hashable():
    scales = {"weights": Q(1), "src": Q()}
    attr = pl.Attr(scales=scales)
    scales.clear()
    assert len({attr, pickle.loads(pickle.dumps(attr)), pl.Attr(scales={"src": Q(dtype="f32"), "weights": Q(1)})}) == 1


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: pl.Attr(scales={"bias": Q()}), "scales names 'bias'; Matmul takes them for src, weights, dst"),
        (lambda: pl.Attr(scales={"src": Q(4)}), "mask 4 .* has 2 dims"),
        (lambda: pl.Attr(scales={"src": Q(1, groups=(1, 2))}), "groups of 2 on dim 1; its mask, 1, needs that bit"),
        (lambda: pl.Attr(scales={"src": 0.5}), r"scales\['src'\] has type float; it must be Quant"),
        (lambda: pl.Attr(scales={"src": Q(dtype="s8")}), "the dtype of scales is 's8'"),
        (lambda: pl.Attr(zero_points={"src": Q(dtype="f32")}), "the dtype of zero_points is 'f32'"),
        (lambda: pl.Attr(zero_points=[Q()]), "zero_points is .* it must map"),
        (lambda: Q(-1), "mask is -1"),
        (lambda: Q(1, groups=(0,)), "groups is 0"),
    ],
)
def test_bad_quantization_is_named(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.dispatch(REFERENCE, pl.Matmul(M((2, 2)), M((2, 2))), make())
