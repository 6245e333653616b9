"""Inner product and deconvolution: views, PyTorch as the oracle, and the borrowed kernels."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib import functional
from primlib.bench.parse.grammar import expand
from primlib.cl.registry import BUILT_IN
from primlib.planning.implementation import Implementation
from primlib.primitives.views import View
from tests.strategies import KINDS, attrs, layouts, shapes, windows
from tests.support import check, run, small_integers

D, CPU = pl.MemoryDesc, pl.Engine("cpu")


@st.composite
def inner_products(draw):
    batch, outputs, summed = draw(st.integers(0, 5)), draw(st.integers(1, 9)), draw(shapes(1, 4, 4))
    src, weights, dst = (draw(layouts(dims)) for dims in [(batch, *summed), (outputs, *summed), (batch, outputs)])
    return pl.InnerProductForward(src, weights, draw(st.none() | layouts((outputs,))), dst)


@st.composite
def deconvs(draw):
    batch, groups, inputs, outputs = (draw(st.integers(1, 3)) for _ in range(4))
    _, kernel, window, sizes = draw(windows(max_kernel=3))
    leading = (groups, outputs) if draw(st.booleans()) else (groups * outputs,)
    kinds = [kind for kind in KINDS if kind != "blocked" or groups == 1 or len(leading) == 2]
    src, weights = (
        draw(layouts((batch, groups * inputs, *sizes))),
        draw(layouts((*leading, inputs, *kernel), kinds=kinds)),
    )
    image = [
        (size - 1) * stride + (taps - 1) * dilation + 1 - sum(padding)
        for size, taps, stride, dilation, padding in zip(sizes, kernel, *window.values())
    ]
    assume(min(image) > 0)
    bias, dst = draw(st.none() | layouts((groups * outputs,))), draw(layouts((batch, groups * outputs, *image)))
    return pl.DeconvForward(src, weights, bias, dst, groups=groups, **window)


def by_torch(op, src, weights, bias=None):
    if isinstance(op, pl.InnerProductForward):
        return F.linear(src.flatten(1), weights.flatten(1), bias)
    rank = len(op.axes)
    weights = weights.reshape(op.groups, -1, *weights.shape[-1 - rank :]).transpose(1, 2).flatten(0, 1)
    whole = getattr(F, f"conv_transpose{rank}d")(src, weights, None, op.strides, 0, 0, op.groups, op.dilation)
    grown = F.pad(whole, [size for _, after in reversed(op.padding) for size in (0, max(0, -after))])
    cropped = grown[(..., *(slice(axis.before, axis.before + axis.input) for axis in op.axes))]
    return cropped if bias is None else cropped + bias.reshape(-1, *[1] * rank)


@settings(max_examples=120)
@given(op=inner_products() | deconvs())
def test_every_direction_agrees_with_pytorch(op):
    forward = pl.PrimitiveDesc(CPU, op)
    arrays = small_integers(forward)
    tensors = {name: torch.tensor(values, dtype=torch.float64, requires_grad=True) for name, values in arrays.items()}
    dst = by_torch(op, **tensors)
    np.testing.assert_array_equal(run(forward, **arrays)["dst"], dst.detach())
    arrays["diff_dst"] = np.random.default_rng(0).integers(-4, 5, op.dst.dims)
    dst.backward(torch.tensor(arrays["diff_dst"], dtype=torch.float64))
    for kind in ("data", "weights"):
        backward = forward.backward(kind)
        for name, got in run(backward, **{name: arrays[name] for name in arrays if name in backward.descs}).items():
            np.testing.assert_array_equal(got, tensors[name.removeprefix("diff_")].grad, name)


@settings(max_examples=40)
@given(op=inner_products() | deconvs(), data=st.data())
def test_scales_and_zero_points_come_ahead_of_the_bias_and_post_ops(op, data):
    per_channel = pl.Quant(3 if op.weights.ndim > op.src.ndim else 1)
    operand = data.draw(layouts(op.dst.dims))
    attr = pl.Attr(
        [pl.PostSum(2), pl.PostFormula(lambda value, gate: value * gate, gate=operand)],
        scales={"src": pl.Quant(), "weights": per_channel, "dst": pl.Quant()},
        zero_points={"src": pl.Quant(), "dst": pl.Quant(2)},
    )
    pd = pl.PrimitiveDesc(CPU, op, attr)
    arrays = small_integers(pd)
    x = {name: torch.tensor(values, dtype=torch.float64) for name, values in arrays.items()}
    scales = x["weights_scales"].reshape(*x["weights_scales"].shape, *[1] * (op.src.ndim - 1))
    value = by_torch(op, (x["src"] - x["src_zero_points"]) * x["src_scales"], x["weights"] * scales, x.get("bias"))
    value = (value + 2 * x["dst"]) * x["post_op_1_gate"] / x["dst_scales"]
    want = value + x["dst_zero_points"].reshape(-1, *[1] * (op.dst.ndim - 2))
    np.testing.assert_array_equal(run(pd, **arrays)["dst"], want)


@settings(max_examples=6)
@given(forward=inner_products() | deconvs(), data=st.data())
def test_the_kernels_agree_with_the_reference(opencl, forward, data):
    op = data.draw(st.sampled_from([forward, forward.backward("data"), forward.backward("weights")]))
    check(pl.PrimitiveDesc(opencl, op, data.draw(attrs(op))))


def test_outputs_that_no_tap_reaches_get_the_bias_and_post_ops(opencl):
    op = pl.DeconvForward(D((1, 4, 5), "f32", "any"), D((6, 4, 2), "f32", "any"), D((6,)), strides=3)
    check(pl.PrimitiveDesc(opencl, op, pl.Attr([pl.PostSum(2)])))


def test_a_deconvolution_whose_only_f64_is_its_bias(opencl):
    check(pl.PrimitiveDesc(opencl, pl.DeconvForward(D((1, 10, 20)), D((6, 10, 1)), D((6,), "f64"), D((1, 6, 20)))))


def test_a_bias_does_not_count_as_a_post_op():
    op = pl.DeconvForward(D((1, 1, 1)), D((1, 1, 1)), D((1,)))
    pd = pl.PrimitiveDesc(CPU, op, pl.Attr([pl.PostEltwise("linear", 1, 1)] * 32))
    assert run(pd, src=[[[2]]], weights=[[[3]]], bias=[4])["dst"] == 42


@given(desc=layouts((2, 6, 3), kinds=[kind for kind in KINDS if kind != "any"]), data=st.data())
def test_a_view_keeps_every_element_in_its_place(desc, data):
    order = data.draw(st.permutations("abcd"))
    cuts = sorted(data.draw(st.lists(st.integers(0, 4), max_size=3)))
    groups = ["".join(order[start:end]) for start, end in zip([0, *cuts], [*cuts, 4])]
    view = View(("a", "bc", "d"), groups, dict(zip("abcd", (2, 2, 3, 3))))
    if (viewed := view.desc(desc)) is not None:
        places = desc.offset(np.indices(desc.dims)).reshape(2, 2, 3, 3).transpose(["abcd".index(x) for x in order])
        np.testing.assert_array_equal(viewed.offset(np.indices(viewed.dims)), places.reshape(viewed.dims))
        assert view.inverse.desc(viewed) == desc


def test_an_inner_product_is_a_matmul_if_it_can_be_and_else_a_convolution(cpu_family):
    def describe(src, weights):
        return pl.InnerProductForward(D((40, 8, 3, 3), "f32", src), D((96, 8, 3, 3), "f32", weights))

    pd = pl.PrimitiveDesc(cpu_family, describe("nhwc", "any"))
    assert pd.impl_name == "cl:inner_product:matmul:panel_cpu"
    assert re.fullmatch(r"Acdb\d+a", pd.descs["weights"].layout)
    entries = {entry.name: entry for entry in pl.dispatch(cpu_family, describe("nhwc", "oihw")).entries}
    assert "weights is 96x8x3x3:f32:abcd; needs a layout" in entries[pd.impl_name].reason
    assert entries["cl:inner_product:conv:direct_cpu"].status == "chosen"


def test_a_new_implementation_is_offered_with_its_reasons(cpu_family, monkeypatch):
    def decline(op, attr, device):
        raise pl.plugin.Declined(f"the weights are {op.weights.dims}")

    monkeypatch.setitem(BUILT_IN, pl.ConvBackwardData, [Implementation("cl:conv:new", decline)])
    [entry] = pl.dispatch(cpu_family, pl.DeconvForward(D((1, 4, 5)), D((6, 4, 2)))).entries
    assert (entry.name, entry.reason) == ("cl:deconv:conv:new", "the weights are (4, 6, 2)")


def test_scales_and_zero_points_over_both_channel_dims_of_a_deconvolution(engine):
    op, rng = pl.DeconvForward(D((1, 4, 5)), D((6, 2, 2), "s8"), dst=D((1, 6, 6)), groups=2), np.random.default_rng(0)
    src, weights, scales, zeros = (rng.integers(1, 9, dims) for dims in [(1, 4, 5), (6, 2, 2), (6, 2), (6, 2, 2)])
    pd = pl.PrimitiveDesc(engine, op, pl.Attr(scales={"weights": pl.Quant(3)}, zero_points={"weights": pl.Quant(7)}))
    got = run(pd, src=src, weights=weights, weights_scales=scales, weights_zero_points=zeros)["dst"]
    plain = pl.PrimitiveDesc(CPU, pl.DeconvForward(op.src, D((6, 2, 2)), groups=2))
    np.testing.assert_array_equal(got, run(plain, src=src, weights=(weights - zeros) * scales[..., None])["dst"])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pl.InnerProductForward(D((2,)), D((2,))), "src .* has rank 1"),
        (lambda: pl.InnerProductForward(D((2, 3, 4)), D((5, 12))), r"weights has dims \(5, 12\).*\(3, 4\)"),
        (lambda: pl.InnerProductForward(D((2, 0)), D((5, 0))), "must not be empty"),
        (lambda: pl.InnerProductForward(D((2, 3)), D((5, 3)), D((3,))), r"bias has dims \(3,\)"),
        (lambda: pl.InnerProductBackwardData(D((2, 3)), D((5, 3)), D((2, 4))), r"diff_dst has dims \(2, 4\)"),
        (lambda: pl.DeconvForward(D((1, 4, 5)), D((4, 6, 2))), r"weights \(4, 6, 2\) .*\(OC, IC / groups"),
        (lambda: pl.DeconvForward(D((1, 4, 5)), D((5, 2, 2)), groups=2), "groups is 2"),
        (lambda: pl.DeconvForward(D((1, 4, 5)), D((2, 3, 2, 2)), groups=4), "groups is 4"),
        (lambda: pl.DeconvForward(D((1, 4, 5)), D((6, 4, 2)), padding=3), r"gives an image of \(0,\)"),
        (lambda: pl.DeconvForward(D((1, 4, 5)), D((6, 4, 2)), padding=((0, -2),), strides=2), "padding after"),
        (lambda: pl.DeconvForward(D((1, 4, 5), "u8"), D((6, 4, 2), "s8")), "integer inputs need a dst"),
    ],
)
def test_bad_problems(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make()


def test_functional():
    rng = np.random.default_rng(0)
    x, w, bias = (rng.integers(0, 5, dims).astype("f4") for dims in [(2, 3, 4, 4), (5, 3, 4, 4), (5,)])
    tensors = torch.tensor(x), torch.tensor(w).transpose(0, 1), torch.tensor(bias)
    got = functional.deconv(x, w, bias, strides=2, padding=((1, 0), (1, 0)), engine=CPU)
    np.testing.assert_array_equal(got, F.conv_transpose2d(*tensors, stride=2, padding=1, output_padding=1))
    attr = pl.Attr(scales={"weights": pl.Quant(1)}, zero_points={"src": pl.Quant()})
    options = {"attr": attr, "dst": D((2, 5)), "weights_scales": bias, "engine": CPU}
    got = functional.inner_product(x.astype("u1"), w.astype("i1"), src_zero_points=2, **options)
    np.testing.assert_array_equal(got, np.tensordot(x - 2, w, [(1, 2, 3)] * 2) * bias)
    with pytest.raises(pl.InvalidArgument, match=r"given are \['weights_scales'\]; attr needs .*src_zero_points"):
        functional.inner_product(x, w, **options)
    with pytest.raises(pl.InvalidArgument, match=r"src_zero_points: array has shape \(2,\)"):
        functional.inner_product(x, w, src_zero_points=[1, 2], **options)


@pytest.mark.parametrize(
    "line",
    [
        "--ip --dir=FWD_B,FWD_I,BWD_D,BWD_WB --dt=bf16 --stag=any,axb mb3ic4oc5 ic2ih3iw4oc5",
        "--deconv --dir=FWD_B,FWD_I,BWD_D,BWD_WB --alg=auto --wtag=any,xba g2ic4ih3oc6oh8kh3sh2ph0 ic1iw4oc2kw2dw1pw1",
    ],
)
def test_bench_spells_a_problem_back(line):
    cases = list(expand(line.split()))
    assert len(cases) == 16
    for case in cases:
        [again] = expand([f"--{case.driver.name}", *case.driver.spell(case.op)])
        assert again.op == case.op
