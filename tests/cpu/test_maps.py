"""The references of the map-like primitives, against PyTorch, NumPy and published vectors."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import primlib as pl
from primlib import expr as e
from primlib.cpu.random import philox
from tests.support import run

CPU = pl.Engine("cpu")
D = pl.MemoryDesc


def normal(*dims, seed=0):
    return np.random.default_rng(seed).normal(size=dims).astype("f4")


def call(name, *args, **options):
    return getattr(pl.functional, name)(*args, engine=CPU, **options)


def close(got, want):
    np.testing.assert_allclose(got, np.asarray(want, got.dtype), 1e-5, 1e-5, strict=True)


def check_gradients(op, function, **arrays):
    """Forward and backward of `op`, against `function` of the same arrays."""
    leaves = {name: torch.tensor(x, requires_grad=x.dtype == "f4") for name, x in arrays.items()}
    want, pd = function(**leaves), pl.PrimitiveDesc(CPU, op)
    close(run(pd, **arrays)["dst"], want.detach())
    diff_dst, backward = normal(*want.shape, seed=9), pd.backward()
    want.backward(torch.tensor(diff_dst))
    needed = {name: x for name, x in arrays.items() if name in backward.descs}
    for name, got in run(backward, diff_dst=diff_dst, **needed).items():
        close(got, leaves[name.removeprefix("diff_")].grad)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "min", "max", "ge", "gt", "le", "lt", "eq", "ne"])
def test_binary_broadcasts_both_sources(name):
    values = np.array([-np.inf, -2, 0, 1, 3, np.inf, np.nan], "f4")
    a, b = values[:, None], values
    close(call("binary", a, b, name), getattr(torch, name)(torch.tensor(a), torch.tensor(b)))


def test_select_takes_any_condition_that_is_not_zero():
    a, condition = normal(2, 3), np.array([-2, 0, 1], "i1")
    close(call("binary", a, 7, "select", condition), np.where(condition, a, 7))
    close(call("binary", a, 7, "select", a > 0), np.where(a > 0, a, 7))


def test_sum_and_concat():
    a, b = normal(2, 3), normal(2, 3, seed=1)
    close(call("sum", [a, b, a], scales=[2, -1, 0.5]), 2.5 * a - b)
    close(call("concat", [a, a[:, :0], b[:, :2]]), np.hstack([a, b[:, :2]]))
    attr = pl.Attr(scales={"src_1": pl.Quant()})
    close(call("concat", [a, b], axis=-2, attr=attr, src_1_scales=[3.0]), np.vstack([a, 3 * b]))


def test_map():
    a, b = normal(4, 1), normal(3, seed=1)
    got = call("map", lambda int, kernel, half: e.sin(int) * e.cos(kernel) + e.floor(int * half), a, b, 2.5)
    close(got, np.sin(a) * np.cos(b) + np.floor(a * 2.5))
    close(call("map", 1.5, dst=D((2, 3))), np.full((2, 3), 1.5))
    close(call("map", e.variable("src_0"), a, dst=D((4, 5))), np.broadcast_to(a, (4, 5)))


def test_prelu():
    op = pl.PreluForward(D((2, 3, 5)), D((1, 3, 1)))
    src, weights = normal(2, 3, 5).round(), normal(1, 3, 1)
    check_gradients(op, lambda src, weights: F.prelu(src, weights.ravel()), src=src, weights=weights)
    close(call("prelu", src, weights.ravel()), F.prelu(torch.tensor(src), torch.tensor(weights.ravel())))


def test_shuffle():
    src = normal(2, 12, 3)
    check_gradients(pl.ShuffleForward(D(src.shape), group_size=3), lambda src: F.channel_shuffle(src, 4), src=src)
    assert call("shuffle", np.arange(6, dtype="f4"), 2, axis=0).tolist() == [0, 2, 4, 1, 3, 5]


@pytest.mark.parametrize("algorithm", ["nearest", "linear"])
@pytest.mark.parametrize(("inputs", "outputs"), [((1,), (5,)), ((9,), (1,)), ((4, 7), (8, 3)), ((3, 4, 5), (7, 4, 16))])
def test_resampling(algorithm, inputs, outputs):
    mode = "nearest-exact" if algorithm == "nearest" else ("linear", "bilinear", "trilinear")[len(inputs) - 1]
    src = normal(2, 3, *inputs)
    op = pl.ResamplingForward(D(src.shape), D((2, 3, *outputs)), algorithm=algorithm)
    check_gradients(op, lambda src: F.interpolate(src, outputs, mode=mode), src=src)
    close(call("resampling", src, outputs, algorithm), F.interpolate(torch.tensor(src), outputs, mode=mode))


@pytest.mark.parametrize("dims", [(1, 7, 1), (2, 7, 3), (2, 1, 1)])
def test_gather(dims):
    src, indices = normal(2, 4, 3), np.random.default_rng(0).integers(0, 4, dims, np.int32)
    op = pl.Gather(D(src.shape), D(dims, "s32"), axis=1)
    check_gradients(op, lambda src, indices: src.gather(1, indices.long().expand(2, -1, 3)), src=src, indices=indices)


def test_an_index_out_of_range_gives_zero():
    assert call("gather", [[5, 6], [7, 8]], [1, -1, 2, 2**32], axis=-1).tolist() == [[6, 0, 0, 0], [8, 0, 0, 0]]


def test_pad():
    src = normal(3, 4)
    close(call("pad", src, [(2, -1), (-1, 3)], value=7), F.pad(torch.tensor(src), (-1, 3, 2, -1), value=7))
    assert call("pad", [1, 2, 3], [(-1, 1)], interior=2, flip=[0], value=9).tolist() == [9, 9, 2, 9, 9, 1, 9]
    assert call("pad", [1, 2], [(-3, 3)]).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [  # the known answers of Random123's philox4x32-10
        ([0] * 4, (0, 0), [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, (0xFFFFFFFF,) * 2, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            (0xA4093822, 0x299F31D0),
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_philox(counter, key, words):
    assert philox(np.array([counter]), key).tolist() == [words]


def test_random_follows_its_documented_counter():
    words = philox(np.array([[0, 0, 7, 0], [1, 0, 7, 0]]), (2**32 - 5, 3)).ravel()
    assert call("random", (2, 3), 2**32 - 5, 7, sequence=3).ravel().tolist() == ((words[:6] >> 8) / 2**24).tolist()


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16", "f8_e4m3", "f8_e5m2", "f64"])
def test_random_stays_below_one(dtype):
    values = call("random", (20000,), 1, dst=D((20000,), dtype)).astype("f8")
    assert 0 <= values.min() < 0.001 and 0.87 < values.max() < 1 and 0.42 < values.mean() < 0.51
