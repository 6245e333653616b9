"""Winograd's inner product. These tests ask for the algorithm, so that it runs on any processor."""

import dataclasses

import numpy as np
import pytest

import primlib as pl
from primlib.cl.device import Device
from primlib.cl.ops.conv.paired.cpu import paired_cpu
from primlib.planning.require import Declined
from tests.cl.cpus import planned_for
from tests.cl.winograd.problems import BOUND
from tests.support import check, run

D = pl.MemoryDesc
IMPL = "cl:conv:paired_cpu"
ZEN = Device("AMD EPYC", "unknown", True, "cpu", 2, 4096, 2**19, 2**31, 2**25, lanes=16, vector_registers=32)


def conv(image, outputs, kernel=1, layout="axb", algorithm="winograd", **options):
    kernel = np.broadcast_to(kernel, len(image) - 2).tolist()
    weights = D((outputs, image[1], *kernel), "f32", "any")
    return pl.ConvForward(D(image, "f32", layout), weights, algorithm=algorithm, **options)


def both_ways(engine, src, weights):
    """The 1x1 convolution of these pixels by the kernel, and in f64."""
    pd = pl.PrimitiveDesc(engine, conv((1, src.shape[1], len(src)), len(weights)), impl=IMPL)
    src, weights = src.astype("f4"), weights.astype("f4")
    with np.errstate(invalid="ignore"):
        exact = np.einsum("mk,nk->mn", src.astype("f8"), weights.astype("f8"))
    return run(pd, src=src.T[None], weights=weights[..., None])["dst"][0].T, exact


def operands(terms):
    """Pixels as a ReLU leaves them, and small weights."""
    rng = np.random.default_rng(0)
    return np.maximum(rng.normal(size=(43, terms)), 0), rng.normal(size=(96, terms)) * 0.02


def test_one_source_computes_random_windows_on_any_number_of_cores(cpu_family):
    rng = np.random.default_rng(0)
    sources = set()
    for _ in range(12):
        kernel, strides, dilation = (rng.integers(1, most + 1, 2).tolist() for most in (3, 2, 2))
        padding = [tuple(pair) for pair in rng.integers(1, 3, (2, 2)).tolist()]
        image = [int(rng.integers(2, 4)), 16 * int(rng.integers(4, 9)), *rng.integers(9, 14, 2).tolist()]
        outputs = 32 * int(rng.integers(2, 5))
        op = conv(image, outputs, kernel, bias=D((outputs,)), strides=strides, dilation=dilation, padding=padding)
        attr = pl.Attr([pl.PostBinary("add", op.dst.with_layout("axb")), pl.PostEltwise("relu")])
        pd = planned_for(cpu_family, op, attr, impl=IMPL, compute_units=int(rng.integers(1, 8)))
        check(pd, misalign=1)
        sources.update(pd.sources)
    assert len(sources) == 1


def test_a_volume_with_an_epilogue_that_is_no_matrix(cpu_family):
    op = conv((2, 16, 3, 4, 5), 64, (3, 1, 2), padding=(1, 0, 0), dst=D((2, 64, 3, 4, 4), "f16", "axb"))
    attr = pl.Attr([pl.PostSum(), pl.PostBinary("add", D((2, 64, 1, 1, 4)))], scales={"weights": pl.Quant(mask=1)})
    check(pl.PrimitiveDesc(cpu_family, op, attr, impl=IMPL))


@pytest.mark.parametrize("terms", [64, 80, 4608])
def test_each_sum_is_accurate_whatever_the_scales_of_its_pixel_and_its_channel(cpu_family, terms):
    src, weights = operands(terms)
    pixel_scales, channel_scales = np.geomspace(1e4, 1e-4, len(src)), np.geomspace(1e3, 1e-3, len(weights))
    got, exact = both_ways(cpu_family, (src + 3) * pixel_scales[:, None], weights * channel_scales[:, None])
    scales = np.outer(pixel_scales, channel_scales)
    assert abs((got - exact) / scales).max() < 2e-6 * abs(exact / scales).max()


@pytest.mark.parametrize("balance", [np.geomspace(1e-4, 1e4, 480), 1e30, 1e-30], ids=["uneven", "huge", "tiny"])
def test_operands_that_pairs_would_round_badly_keep_the_bound(cpu_family, balance):
    src, weights = operands(480)
    got, exact = both_ways(cpu_family, src * balance, weights / balance)
    assert abs(got - exact).max() < 2e-6 * abs(exact).max()


@pytest.mark.parametrize("terms", [64, 528, 2048])
def test_the_bound_holds_on_both_sides_of_the_switch_to_single_terms(cpu_family, terms):
    src, weights = operands(terms)
    for spread in np.geomspace(2, 200, 16):
        balance = np.random.default_rng(0).permutation(np.geomspace(1, spread**2, terms))
        got, exact = both_ways(cpu_family, (src + 0.1) * balance, weights / balance)
        assert abs(got - exact).max() < BOUND / 2 * abs(exact).max(), spread


def test_zeros_infinities_and_nans_are_those_of_a_direct_sum(cpu_family):
    src, weights = operands(480)
    src[12], src[25, 3], src[37, 400] = 0, np.inf, np.nan
    weights[5], weights[70, 20] = 0, -np.inf
    got, exact = both_ways(cpu_family, src, weights)
    np.testing.assert_allclose(got, exact, rtol=0, atol=1e-5)
    np.testing.assert_array_equal(got == 0, exact == 0)


def test_a_reorder_packs_the_weights_as_the_host_does(cpu_family):
    packed = pl.PrimitiveDesc(cpu_family, conv((1, 32, 9, 9), 64, (2, 2)), impl=IMPL).descs["weights"]
    weights = np.random.default_rng(0).normal(size=packed.dims).astype("f4")
    weights[3], weights[40, 1, 1, 1] = 0, np.inf
    raw = pl.Memory(packed.packing.storage, cpu_family)
    reorder = pl.Primitive(pl.PrimitiveDesc(cpu_family, pl.Reorder(D(packed.dims), packed)))
    reorder.execute(pl.Stream(cpu_family), src=pl.Memory.from_numpy(weights, cpu_family), dst=raw.view(packed))
    np.testing.assert_allclose(raw.to_numpy(), packed.packing.transform(weights), atol=1e-5)


def test_packed_weights_serve_any_batch_and_image(cpu_family):
    packed = pl.PrimitiveDesc(cpu_family, conv((1, 64, 50), 64), impl=IMPL).descs["weights"]
    check(pl.PrimitiveDesc(cpu_family, pl.ConvForward(D((3, 64, 1), "f32", "axb"), packed), impl=IMPL))


@pytest.mark.parametrize(
    ("op", "device", "reason"),
    [
        (conv((1, 64, 8, 8), 64, algorithm="auto"), dataclasses.replace(ZEN, name="Intel Xeon"), "needs an AMD CPU"),
        (conv((1, 64, 8, 8), 64, algorithm="direct"), ZEN, "needs winograd or auto"),
        (conv((1, 64, 8, 8), 64, training=True), ZEN, "for inference"),
        (conv((1, 72, 8, 8), 64), ZEN, "multiple of 16"),
        (conv((1, 64, 8, 8), 80), ZEN, "multiple of 32"),
        (conv((1, 64, 8, 8), 64, layout="abx"), ZEN, "channels last"),
        (conv((1, 64, 4, 4), 128, algorithm="auto"), ZEN, "16 pixels"),
    ],
)
def test_what_it_declines(op, device, reason):
    with pytest.raises(Declined, match=reason):
        list(paired_cpu.plans(op, pl.Attr(), device))
