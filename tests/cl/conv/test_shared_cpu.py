"""The convolutions that layers share: they are right, and they have the bits of the kernels that they stand in for."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check, run

D = pl.MemoryDesc
SHARED, EXACT = "cl:conv:shared_cpu", "cl:conv:direct_cpu"


def conv(image, outputs, kernel, layout="acdb", **options):
    weights = D((outputs, image[1] // options.get("groups", 1), *kernel), "f32", "any")
    return pl.ConvForward(D(image, "f32", layout), weights, D((outputs,)), algorithm="direct", **options)


def random_conv(rng, is_depthwise):
    channels = rng.integers(16, 70) if is_depthwise else rng.choice([1, 3, 16, 37, 100, 300])
    kernel, strides, dilation = (tuple(rng.integers(1, most + 1, 2).tolist()) for most in (4, 3, 2))
    padding = [tuple(pair) for pair in rng.integers(0, 3, (2, 2)).tolist()]
    image = (int(rng.integers(1, 4)), int(channels), *rng.integers(7, 16, 2).tolist())
    outputs, groups = (image[1], image[1]) if is_depthwise else (int(rng.integers(9, 150)), 1)
    return conv(image, outputs, kernel, strides=strides, dilation=dilation, padding=padding, groups=groups)


def residual(op):
    return pl.Attr([pl.PostBinary("add", op.dst.with_layout("acdb")), pl.PostEltwise("relu")])


def hardswish(op):
    return pl.Attr([pl.PostEltwise("hardswish", 1 / 6, 0.5)])


def assert_same_bits(engine, op, attr):
    shared, exact = (pl.PrimitiveDesc(engine, op, attr, impl=impl) for impl in (SHARED, EXACT))
    assert shared.descs == exact.descs
    rng = np.random.default_rng(0)
    inputs = {name: rng.normal(size=desc.dims) for name, desc in exact.descs.items() if name != "dst"}
    assert run(shared, **inputs)["dst"].tobytes() == run(exact, **inputs)["dst"].tobytes(), op


@pytest.mark.parametrize("is_depthwise", [False, True])
def test_one_source_computes_random_convolutions(cpu_family, is_depthwise):
    rng = np.random.default_rng(is_depthwise)
    sources = []
    for _ in range(25):
        op = random_conv(rng, is_depthwise)
        pd = pl.PrimitiveDesc(cpu_family, op, residual(op), prefer=SHARED)
        if pd.impl_name == SHARED:
            check(pd, misalign=1)
            sources += pd.sources
    assert len(sources) > 20 and len(set(sources)) == 1


@pytest.mark.parametrize(
    "op, post_ops",
    [
        (conv((2, 3, 17, 15), 16, (3, 3), strides=2, padding=1), hardswish),
        (conv((1, 700, 5, 3), 136, (1, 1)), residual),  # several blocks of K, and half a vector at the end
        (conv((1, 300, 6, 7), 130, (3, 3), strides=2, padding=1), hardswish),  # blocks that end with a row of taps
        (conv((1, 40, 9, 11), 40, (5, 5), padding=2, groups=40), hardswish),
        (conv((2, 24, 12, 9), 24, (3, 3), strides=2, dilation=2, padding=1, groups=24), residual),
    ],
)
def test_the_bits_are_those_of_the_exact_kernel(cpu_family, op, post_ops):
    assert_same_bits(cpu_family, op, post_ops(op))


def test_a_sum_post_op_adds_the_old_output_once(cpu_family):
    check(pl.PrimitiveDesc(cpu_family, conv((1, 5, 4, 4), 21, (1, 1)), pl.Attr([pl.PostSum()]), impl=SHARED))


TWO_PRODUCTS = pl.Attr([pl.PostBinary("mul", D((1, 32, 1, 1))), pl.PostSum(0.3)])


@pytest.mark.parametrize(
    "op, attr, reason",
    [
        (conv((1, 8, 6, 6), 32, (3, 3), "abcd"), None, "needs acdb"),
        (conv((1, 64, 6, 6), 64, (3, 3), groups=2), None, "groups is 2"),
        (conv((1, 32, 3, 3), 32, (3, 3), groups=32), None, "each sum in parts"),
        (conv((1, 32, 6, 6), 32, (3, 3), groups=32), pl.Attr([pl.PostSum()]), "would add twice"),
        (conv((1, 8, 6, 6), 32, (3, 3)), TWO_PRODUCTS, "round in two ways"),
        (conv((2, 8, 6, 6), 32, (1, 1)), pl.Attr([pl.PostBinary("mul", D((2, 32, 1, 1)))]), "one for each channel"),
    ],
)
def test_what_would_not_have_the_same_bits_is_declined(cpu_family, op, attr, reason):
    [entry] = [entry for entry in pl.dispatch(cpu_family, op, attr).entries if entry.name == SHARED]
    assert entry.status == "declined" and reason in entry.reason
