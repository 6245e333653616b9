"""The GEMM of bytes by packed weights, with the processor's dot product of bytes and without."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib import MemoryDesc as Desc
from primlib.cl.cores.gemm_cpu.axes import Loop
from primlib.cl.cores.gemm_cpu.int8 import PixelGrid
from tests.cl.gemm_cpu.devices import conv, matmul, widths, with_lanes
from tests.cl.gemm_cpu.test_arithmetic import extremes, typed
from tests.strategies import windows
from tests.support import check, run

BYTES = st.sampled_from(["u8", "s8"])


def planned(engine, op, attr=None, lanes=16, has_vnni=True):
    """With `has_vnni`, the processor decides."""
    engine = with_lanes(engine, lanes)
    device = engine.backend.device
    if not has_vnni:
        engine.backend.device = dataclasses.replace(device, fault=lambda feature: "it is turned off")
    pd = pl.PrimitiveDesc(engine, op, attr, impl=f"cl:{op.family}:int8_cpu")
    assert has_vnni or pd.plan.label.endswith("s16")
    return pd


def any_bytes(pd):
    """All of the range, for the factors and for their zero points of 8 bits."""
    rng, ranges = np.random.default_rng(0), {"u8": (0, 256), "s8": (-128, 128)}
    inputs = {name: desc for name, desc in pd.descs.items() if name != "dst" and desc.dtype in ranges}
    return {name: rng.integers(*ranges[desc.dtype], desc.dims) for name, desc in inputs.items()}


@st.composite
def byte_convs(draw):
    sizes, kernel, options, _ = draw(windows())
    inputs, outputs = draw(st.sampled_from([3, 1, 8, 21, 70])), draw(st.sampled_from([20, 4, 64, 70]))
    groups = draw(st.sampled_from([(), (2,)]))
    src_type, weights_type = draw(BYTES), draw(st.sampled_from(["s8", "s8", "u8"]))
    copies = 2 if groups else 1
    src = Desc((2, copies * inputs, *sizes), src_type, draw(st.sampled_from(["axb", "abx"])))
    weights = Desc((*groups, outputs, inputs, *kernel), weights_type, "any")
    dims = pl.ConvForward(Desc(src.dims), Desc(weights.dims), groups=copies, **options).dst.dims
    op = pl.ConvForward(src, weights, dst=Desc(dims, "s32", "axb"), groups=copies, **options)
    zero_points = {"src": pl.Quant(dtype=src_type), "weights": pl.Quant(2 ** (1 + len(groups)) - 1, dtype=weights_type)}
    return op, pl.Attr(zero_points={name: quant for name, quant in zero_points.items() if draw(st.booleans())})


@settings(max_examples=8)
@given(byte_convs(), widths, st.booleans())
def test_any_convolution_is_exact(cpu_family, problem, lanes, has_vnni):
    pd = planned(cpu_family, *problem, lanes, has_vnni)
    check(pd, misalign=1, **any_bytes(pd))


@pytest.mark.parametrize("has_vnni", [True, False])
def test_long_sums_of_the_largest_terms_are_exact(cpu_family, has_vnni):
    pd = planned(cpu_family, typed(matmul(13, 2500, 37, weights="any"), "u8", "s8", "s32"), has_vnni=has_vnni)
    check(pd, misalign=1, **extremes(pd))


@pytest.mark.parametrize(("highest_byte", "weight"), [(127, -128), (128, -128), (129, -128), (255, -64), (255, 65)])
@pytest.mark.parametrize("place", ["everywhere", "in the last row and column", "in the padding"])
def test_without_vnni_no_pair_of_products_saturates(cpu_family, highest_byte, weight, place):
    op = typed(conv((1, 6, 5, 5), (20, 6, 3, 3), padding=1), "u8", "s8", "s32")
    pd = planned(cpu_family, op, pl.Attr(zero_points={"src": pl.Quant(dtype="u8")}), lanes=8, has_vnni=False)
    src, weights = np.full(op.src.dims, 127), np.full(op.weights.dims, weight if place == "everywhere" else 64)
    src[..., {"everywhere": slice(None), "in the padding": slice(0)}.get(place, -1)] = highest_byte
    weights[-1] = weight
    check(pd, src=src, weights=weights, src_zero_points=[highest_byte if place == "in the padding" else 0])


@pytest.mark.parametrize(("src", "layout", "weights"), [("s8", "acb", "u8"), ("u8", "abc", "s8")])
def test_each_column_loses_its_own_zero_point(cpu_family, src, layout, weights):
    op = typed(matmul(7, 36, 37, layout, "any", batch=(2,)), src, weights, "s32")
    pd = planned(
        cpu_family, op, pl.Attr(zero_points={"src": pl.Quant(dtype=src), "weights": pl.Quant(4, dtype=weights)})
    )
    check(pd, **any_bytes(pd))


@pytest.mark.parametrize("zero_point", [0, 3, 255, -1, 256, 2**31 - 1])
def test_any_zero_point_is_exact_and_leaves_the_padding_out(cpu_family, zero_point):
    op = typed(conv((1, 17, 5, 5), (20, 17, 3, 3), padding=1), "u8", "s8", "s32")
    pd = planned(cpu_family, op, pl.Attr(zero_points={"src": pl.Quant()}))
    check(pd, src_zero_points=[zero_point], **extremes(pd))


def test_both_zero_points_leave_out_the_padding_and_the_rest_of_a_word(cpu_family):
    op = typed(conv((2, 3, 6, 5), (20, 3, 3, 2), padding=1, dilation=(1, 2)), "s8", "s8", "s32")
    pd = planned(cpu_family, op, pl.Attr(zero_points={"src": pl.Quant(dtype="s8"), "weights": pl.Quant()}))
    check(pd, weights_zero_points=[-200], **any_bytes(pd))


@pytest.mark.parametrize("has_vnni", [True, False])
def test_taps_above_and_below_the_image_are_skipped_unless_they_hold_a_zero_point(cpu_family, has_vnni):
    op = conv((2, 8, 5, 23), (20, 8, 3, 3), padding=((6, 3), (1, 1)), strides=(2, 1), dilation=(2, 1))
    pd = planned(cpu_family, typed(op, "u8", "s8", "s32"), pl.Attr(zero_points={"src": pl.Quant()}), has_vnni=has_vnni)
    assert pd.chosen_plan.launches[0].plan.skips_padding
    for zero_point in 0, 9:
        check(pd, src_zero_points=[zero_point], **any_bytes(pd))


def test_images_that_take_several_blocks_are_requantized_with_a_residual(cpu_family):
    op = typed(conv((3, 8, 41, 37), (72, 8, 3, 3), padding=1, strides=(1, 2)), "u8", "s8", "u8")
    residual = pl.PostBinary("add", Desc(op.dst.dims, "u8", "any"))
    pd = planned(cpu_family, op, pl.Attr([residual], scales={"weights": pl.Quant(1)}))
    assert pd.chosen_plan.launches[0].grid[1] > 3
    check(pd, weights_scales=np.full(72, 2.0**-9), **any_bytes(pd))


def test_one_source_serves_any_number_of_rows(cpu_family):
    src, weights = Desc((pl.Dim("rows"), 40), "u8"), Desc((40, 24), "s8", "any")
    op = pl.Matmul(src, weights, dst=Desc((src.dims[0], 24), "s32"))
    sources = set()
    for rows in 1, 3, 4, 700:
        pd = planned(cpu_family, op.at({"rows": rows}))
        arrays = any_bytes(pd)
        assert np.array_equal(run(pd, **arrays)["dst"], arrays["src"] @ arrays["weights"])
        sources.update(pd.sources)
    assert len(sources) == 1


@given(st.lists(st.integers(1, 5), min_size=3, max_size=3), st.integers(1, 3), st.integers(0, 4), st.integers(1, 40))
def test_the_room_for_staging_holds_any_run_of_rows(sizes, step, halo, rows):
    width, height, depth = sizes
    line = (width - 1) * step + 1 + halo
    plane = line * (height + halo)
    nest = Loop(width, step), Loop(height, line), Loop(depth, 2 * plane), Loop(1, 2 * plane * depth)
    image = PixelGrid(None, 1, line, nest, (Loop(1 + halo, 1), Loop(1 + halo, line)))
    first = np.array([image.first_pixel.substitute(m=m).constant for m in range(width * height * depth + rows)])
    assert (np.diff(first) > 0).all()
    assert (first[rows - 1 :] - first[: len(first) - rows + 1]).max() + image.reach <= image.span(rows)


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        (typed(matmul(8, 8, 8), "u8", "s8", "s32"), "weights is 8x8:s8:ab; needs"),
        (typed(matmul(8, 8, 8, weights="any", dst="ba"), "u8", "s8", "s32"), "needs contiguous channels"),
        (typed(matmul(8, 70000, 8, weights="any"), "u8", "s8", "s32"), "to fit s32"),
        (typed(conv((1, 512, 4, 2000), (8, 512, 3, 3)), "u8", "s8", "s32"), "windows span"),
    ],
)
def test_what_the_kernel_cannot_do_is_declined(cpu_family, op, reason):
    with pytest.raises(pl.Unimplemented, match=reason):
        planned(cpu_family, op)
