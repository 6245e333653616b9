"""Each reference against PyTorch in float64: values, and gradients by autograd."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib.formulas import BINARY
from tests import strategies
from tests.support import run

CPU = pl.Engine("cpu")


def normal(rng, desc):
    return rng.standard_normal(desc.dims).astype("f4")


def leaf(array):
    return torch.tensor(array, dtype=torch.float64, requires_grad=True)


def assert_rounds_to(got, want, atol=1e-12):
    """One rounding to f32 is the only error allowed, which a sum kept in f32 would exceed."""
    np.testing.assert_allclose(got.astype("f8"), want.detach().numpy(), rtol=2**-24 * 1.001, atol=atol, strict=True)


def padded(x, op, fill=0.0):
    return F.pad(x, [size for pair in reversed(op.padding) for size in pair], value=fill)


@settings(max_examples=100)
@given(strategies.convs(["forward"]), strategies.seeds)
def test_conv(op, seed):
    rng, pd = np.random.default_rng(seed), pl.PrimitiveDesc(CPU, op)
    arrays = {name: normal(rng, desc) for name, desc in pd.descs.items() if name != "dst"}
    diff_dst, leaves = normal(rng, op.dst), {name: leaf(array) for name, array in arrays.items()}
    weights = leaves["weights"].reshape(-1, *op.weights.dims[1 - op.src.ndim :])
    convolve = [F.conv1d, F.conv2d, F.conv3d][op.src.ndim - 3]
    want = convolve(padded(leaves["src"], op), weights, leaves.get("bias"), op.strides, 0, op.dilation, op.groups)
    want.backward(torch.tensor(diff_dst).double())

    assert_rounds_to(run(pd, **arrays)["dst"], want)
    gradients = run(pd.backward("data"), weights=arrays["weights"], diff_dst=diff_dst)
    gradients |= run(pd.backward("weights"), src=arrays["src"], diff_dst=diff_dst)
    for name, tensor in leaves.items():
        assert_rounds_to(gradients[f"diff_{name}"], tensor.grad)


@settings(max_examples=50)
@given(strategies.matmuls(), strategies.seeds)
def test_matmul(op, seed):
    rng, pd = np.random.default_rng(seed), pl.PrimitiveDesc(CPU, op)
    arrays = {name: normal(rng, desc) for name, desc in pd.descs.items() if name != "dst"}
    want = leaf(arrays["src"]) @ leaf(arrays["weights"]) + leaf(arrays.get("bias", 0))
    assert_rounds_to(run(pd, **arrays)["dst"], want)


def torch_pool(x, op):
    rank = x.ndim - 2
    if op.algorithm == "max":
        maximum = [F.max_pool1d, F.max_pool2d, F.max_pool3d][rank - 1]
        return maximum(padded(x, op, float(np.finfo("f4").min)), op.kernel, op.strides, 0, op.dilation)

    def total(values):  # PyTorch's averages have no dilation or uneven padding, and its convolutions do
        ones = torch.ones(x.shape[1], 1, *op.kernel, dtype=torch.float64)
        convolve = [F.conv1d, F.conv2d, F.conv3d][rank - 1]
        return convolve(padded(values, op), ones, None, op.strides, 0, op.dilation, x.shape[1])

    return total(x) / (np.prod(op.kernel) if op.algorithm == "avg_include_padding" else total(torch.ones_like(x)))


def check_with_gradient(op, function, src, diff_dst, atol=1e-12):
    pd, x = pl.PrimitiveDesc(CPU, op), leaf(src)
    want = function(x)
    want.backward(torch.tensor(diff_dst).double())
    got = run(pd, src=src)
    assert_rounds_to(got["dst"], want)
    backward, known = pd.backward(), {"src": src, "diff_dst": diff_dst, **got}
    assert_rounds_to(run(backward, **{k: v for k, v in known.items() if k in backward.descs})["diff_src"], x.grad, atol)


@settings(max_examples=100)
@given(strategies.pools(["forward"]), strategies.seeds)
def test_pool(op, seed):
    op, rng = pl.PoolForward(op.src, op.dst, **op.parameters | {"training": True}), np.random.default_rng(seed)
    with_ties = rng.integers(-3, 4, op.src.dims).astype("f4")
    check_with_gradient(op, lambda x: torch_pool(x, op), with_ties, normal(rng, op.dst))


@pytest.mark.parametrize("algorithm", ["avg_include_padding", "avg_exclude_padding"])
def test_averages_are_avg_pool2d(algorithm):
    rng, include = np.random.default_rng(0), algorithm == "avg_include_padding"
    op = pl.PoolForward(pl.MemoryDesc((2, 3, 9, 8)), algorithm=algorithm, kernel=(3, 4), strides=2, padding=(1, 2))
    check_with_gradient(
        op, lambda x: F.avg_pool2d(x, (3, 4), 2, (1, 2), False, include), normal(rng, op.src), normal(rng, op.dst)
    )


def test_a_window_of_more_than_255_taps_keeps_its_winner():
    op = pl.PoolForward(pl.MemoryDesc((1, 1, 17, 17)), algorithm="max", kernel=17, training=True)
    assert op.workspace.dtype == "s32"
    rising = np.arange(289, dtype="f4").reshape(op.src.dims)
    check_with_gradient(op, lambda x: F.max_pool2d(x, 17), rising, np.ones(op.dst.dims))


def torch_lrn(x, op):
    dims = [1] if op.algorithm == "across_channels" else range(2, x.ndim)
    sums = x * x
    for dim in dims:
        sums = F.pad(sums.movedim(dim, -1), op.window).unfold(-1, sum(op.window) + 1, 1).sum(-1).movedim(-1, dim)
    return x * (op.k + op.alpha / op.local_size ** len(dims) * sums) ** -op.beta


@settings(max_examples=60)
@given(strategies.lrns(["forward"]), strategies.seeds)
def test_lrn(op, seed):
    op, rng = pl.LrnForward(op.src, op.dst, **op.parameters | {"training": True}), np.random.default_rng(seed)
    # The workspace is rounded to f32 between the two directions.
    check_with_gradient(op, lambda x: torch_lrn(x, op), normal(rng, op.src), normal(rng, op.dst), atol=3e-7)


@pytest.mark.parametrize(("size", "window"), [(5, None), (3, None), (4, (2, 1)), (2, (1, 0))])
def test_lrn_is_local_response_norm(size, window):
    rng = np.random.default_rng(0)
    op = pl.LrnForward(pl.MemoryDesc((2, 7, 3, 2)), local_size=size, alpha=2, k=1.5, window=window, training=True)
    check_with_gradient(
        op, lambda x: F.local_response_norm(x, size, 2, 0.75, 1.5), normal(rng, op.src), normal(rng, op.dst), 3e-7
    )


@pytest.mark.parametrize("algorithm", BINARY)
def test_binary_post_ops(algorithm):
    values = np.array([np.nan, -np.inf, -2.5, -0.0, 0, 1, 3, np.inf], "f4")
    src, operand = np.tile(values, (8, 1)), values[:, None]
    attr = pl.Attr([pl.PostBinary(algorithm, pl.MemoryDesc(operand.shape))])
    function = getattr(torch, {"min": "minimum", "max": "maximum"}.get(algorithm, algorithm))
    got = pl.functional.eltwise(src, "linear", alpha=1, attr=attr, post_op_0=operand + 0, engine=CPU)
    assert_rounds_to(got, function(leaf(src) + 0, leaf(operand + 0)).double())


@given(st.sampled_from(["acdb", "aBcd4b"]), strategies.seeds)
@settings(max_examples=4)
def test_post_ops_run_in_order_after_the_bias_and_every_sum_reads_the_first_dst(layout, seed):
    op = pl.ConvForward(*(pl.MemoryDesc(dims) for dims in [(2, 3, 5, 5), (6, 3, 3, 3), (6,)]))
    op = pl.ConvForward(op.src, op.weights, op.bias, op.dst.with_layout(layout))
    scale = pl.PostBinary("mul", pl.MemoryDesc((1, 6, 1, 1)))
    pd = pl.PrimitiveDesc(CPU, op, pl.Attr([pl.PostSum(0.5, 3), pl.PostEltwise("tanh"), scale, pl.PostSum(-2)]))
    rng = np.random.default_rng(seed)
    arrays = {name: normal(rng, desc) for name, desc in pd.descs.items()}
    x = {name: leaf(array) for name, array in arrays.items()}
    want = (F.conv2d(x["src"], x["weights"], x["bias"]) + 0.5 * (x["dst"] - 3)).tanh() * x["post_op_2"] - 2 * x["dst"]
    assert_rounds_to(run(pd, **arrays)["dst"], want)
