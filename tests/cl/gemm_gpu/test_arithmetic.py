"""The GPU core on other numbers: exact integers, factors dequantized as they load, and semirings."""

import dataclasses

import numpy as np
import pytest

import primlib as pl
from primlib.expr import maximum
from tests.support import check, run

D, Q = pl.MemoryDesc, pl.Quant
LOPSIDED = pl.Semiring(maximum, lambda a, b: a - 2 * b, -np.inf)  # 0 in place of a missing term would often win


def tiled(engine, op, attr=None, split=False):
    pd = pl.PrimitiveDesc(engine, op, attr, impl=f"cl:{'matmul' if isinstance(op, pl.Matmul) else 'conv'}:tiled_gpu")
    return next(own for own in pd.variants() if bool(own.scratchpad_size) == split)


@pytest.mark.parametrize("split", [False, True])
def test_integer_sums_are_exact_beyond_a_floats_digits(gpu_family, split):
    op, rng = pl.Matmul(D((5, 4099), "u8"), D((4099, 12), "s8"), dst=D((5, 12), "s32")), np.random.default_rng(0)
    src, weights = rng.integers(200, 256, op.src.dims), rng.integers(100, 128, op.weights.dims)
    np.testing.assert_array_equal(
        run(tiled(gpu_family, op, split=split), src=src, weights=weights)["dst"], src @ weights
    )


def test_sums_that_could_overflow_are_declined(gpu_family):
    op = pl.Matmul(D((1, 65794), "u8"), D((65794, 1), "s8"), dst=D((1, 1)))
    with pytest.raises(pl.Unimplemented, match="65794 terms; needs at most 65793"):
        tiled(gpu_family, op)


@pytest.mark.parametrize("layout", ["nhwc", "nchw"])
def test_int8_convolution_does_not_shift_its_padding(gpu_family, layout):
    op = pl.ConvForward(
        D((2, 8, 5, 5), "u8", layout),
        D((12, 8, 3, 3), "s8", "any"),
        D((12,)),
        D((2, 12, 5, 5), "s8", layout),
        padding=1,
    )
    quants = {"scales": {"src": Q(), "weights": Q(1), "dst": Q()}, "zero_points": {"src": Q(2), "weights": Q()}}
    check(tiled(gpu_family, op, pl.Attr([pl.PostSum(0.5)], **quants)))


@pytest.mark.parametrize(("dtype", "layout", "depth"), [("u4", "ba", 48), ("s4", "ab", 37), ("s8", "ab", 48)])
def test_weights_with_grouped_scales_and_zero_points(gpu_family, dtype, layout, depth):
    op = pl.Matmul(D((9, depth), "f16"), D((depth, 20), dtype, layout), dst=D((9, 20)))
    scales, zero_points = Q(3, dtype="f16", groups=(16, 1)), Q(3, dtype=dtype, groups=(8, 1))
    check(tiled(gpu_family, op, pl.Attr(scales={"weights": scales}, zero_points={"weights": zero_points})))


def test_fp8(gpu_family):
    op = pl.Matmul(D((9, 24), "f8_e4m3"), D((24, 20), "f8_e5m2"), dst=D((9, 20)))
    check(tiled(gpu_family, op, pl.Attr(scales={"src": Q(1), "weights": Q(1)})))


@pytest.mark.parametrize(("vendor", "layout"), [("nvidia", "nhwc"), ("amd", "nchw")])
def test_a_semiring_skips_padding_and_tails(gpu_family, monkeypatch, vendor, layout):
    monkeypatch.setattr(gpu_family.backend, "device", dataclasses.replace(gpu_family.backend.device, vendor=vendor))
    op = pl.ConvForward(D((2, 3, 4, 4), "f32", layout), D((5, 3, 2, 2)), padding=2, semiring=LOPSIDED)
    src = -np.random.default_rng(0).integers(9, 20, op.src.dims).astype("f4")
    src[1, 0, 0, 0] = np.uint32(0x7FC0DEAD).view("f4")  # the NaN that marks a missing term
    dst = check(tiled(gpu_family, op), src=src)["dst"]
    assert dst[0, 0, 0, 0] == -np.inf and np.isnan(dst[1, 0, 1, 1]) and dst[0].max() < 0


@pytest.mark.parametrize("label", ["4x4x4 in registers", "32x32x32/16x32 in 4 slices"])
def test_the_other_kinds_of_tile_skip_padding_too(gpu_family, label):
    op = pl.ConvForward(D((2, 3, 4, 4)), D((5, 3, 2, 2)), padding=2, semiring=LOPSIDED)
    pd = next(own for own in tiled(gpu_family, op).variants() if own.plan.label == label)
    check(pd, src=-np.random.default_rng(0).integers(9, 20, op.src.dims))


def test_split_sums_merge_with_the_semiring(gpu_family):
    op, rng = pl.Matmul(D((5, 4099)), D((4099, 12)), semiring="min_plus"), np.random.default_rng(0)
    check(tiled(gpu_family, op, split=True), src=rng.integers(9, 10**6, op.src.dims))


@pytest.mark.parametrize(
    ("dtype", "semiring", "attr", "reason"),
    [
        ("f16", "min_plus", pl.Attr(), "semiring is min_plus"),
        ("f16", None, pl.Attr(scales={"weights": Q(1)}), "weights_scales would round the terms to f16"),
    ],
)
def test_matrix_units_decline(gpu_family, dtype, semiring, attr, reason):
    op = pl.Matmul(D((8, 8), dtype), D((8, 8), dtype), dst=D((8, 8)), semiring=semiring)
    entries = {entry.name: entry for entry in pl.dispatch(gpu_family, op, attr).entries}
    assert reason in entries["cl:matmul:mma_gpu"].reason and entries["cl:matmul:tiled_gpu"].status == "chosen"
