"""The GEMM core, through matmul and forward convolution."""

import numpy as np
import pytest
from hypothesis import given, settings

import primlib as pl
from primlib import MemoryDesc as Desc
from primlib.cl.codegen.render import render
from primlib.cl.cores.gemm_cpu.packing import APacking
from primlib.cl.ops.matmul.panel_cpu import panel_cpu
from tests.cl.gemm_cpu.devices import (
    CONV,
    MATMUL,
    REGISTERS,
    RESIDUAL,
    conv,
    cpu,
    gemm_of,
    matmul,
    planned,
    templates,
    widths,
    with_lanes,
)
from tests.cl.plans import variants
from tests.cl.test_oclgrind import simulate
from tests.strategies import convs, matmuls, with_attrs
from tests.support import check

FLOATS = ("f32", "f32", "bf16", "f16", "f8_e4m3")
PROBLEMS = [
    "--matmul --wtag=any 7x300:300x131 --stag=ba --wtag=ba --dtag=ba 17x20:20x41",
    "--matmul --stag=ab --wtag=ba --dtag=ab 2x37:37x11 --wtag=ab --dt=u8:s8:s32 3x9:9x6",
    "--conv --dir=FWD_B,BWD_WB --stag=abx --wtag=abx mb2ic3ih7oc6kh3ph1",
]


@settings(max_examples=10)
@given(with_attrs(convs(["forward"], channels=(3, 1, 2, 8, 17, 32, 70), dtypes=FLOATS)), widths)
def test_any_convolution(cpu_family, problem, lanes):
    check(pl.PrimitiveDesc(with_lanes(cpu_family, lanes), *problem, impl=CONV), misalign=1)


@settings(max_examples=8)
@given(with_attrs(matmuls(max_size=150, max_depth=500, dtypes=FLOATS)), widths)
def test_any_matmul(cpu_family, problem, lanes):
    check(pl.PrimitiveDesc(with_lanes(cpu_family, lanes), *problem, impl=MATMUL), misalign=1)


@pytest.mark.parametrize(
    ("lanes", "layouts", "a_packing", "is_b_in_place"),
    [
        (8, ("ab", "any", "ab"), APacking.IN_PLACE, True),
        (8, ("ba", "ab", "ba"), APacking.SQUARES, False),
        (16, ("ab", "ba", "ba"), APacking.IN_PLACE, False),
        (16, ("ba", "ab", "ab"), APacking.SQUARES, False),
        (4, ("ba", "ab", "ab"), APacking.SQUARES, False),
    ],
)
def test_matmul_with_a_tail_at_every_level(cpu_family, lanes, layouts, a_packing, is_b_in_place):
    pd = planned(cpu_family, matmul(1211 if lanes == 16 else 811, 1031, 301, *layouts), RESIDUAL, lanes)
    gemm = gemm_of(pd)
    assert (gemm.a_packing, gemm.b_copy is None) == (a_packing, is_b_in_place)
    assert gemm.contraction.k % gemm.block.kc and min(gemm.threads.along_m, gemm.threads.along_n) > 1
    check(pd)


@pytest.mark.parametrize(
    ("lanes", "op"),
    [
        (8, conv((2, 100, 9, 8), (150, 100, 5, 1), padding=(2, 0))),  # the last chunk has fewer taps
        (8, conv((2, 100, 9, 8), (150, 100, 3, 3), None, padding=1)),  # whole windows, and a transposed output
        (16, conv((1, 801, 5, 5), (130, 801, 2, 2), padding=1)),  # a row of taps takes several chunks
        (8, conv((1, 801, 5), (130, 801, 2), padding=600)),  # too much padding to write out
        (8, conv((3, 400, 7, 7), (130, 400, 1, 1), None)),  # vectors of pixels cross from one image to the next
        (8, conv((2, 400, 5, 21), (130, 400, 1, 1), None, strides=2)),  # every other pixel, up to the last
        (8, conv((2, 128, 6, 6), (260, 64, 3, 3), padding=1, groups=2)),
    ],
)
def test_convolution_over_several_chunks(cpu_family, lanes, op):
    pd = planned(cpu_family, op, RESIDUAL, lanes)
    assert gemm_of(pd).block.tiles
    check(pd)


@pytest.mark.parametrize("weights", ["any", "ab"])
def test_columns_in_threes_of_vectors_get_a_tile_of_four_rows(cpu_family, weights):
    pd = planned(cpu_family, matmul(131, 700, 168, "ab", weights, "ab"), RESIDUAL)
    assert pd.plan.label == "4x24" and gemm_of(pd).block.tiles
    check(pd)


def test_a_narrow_layer_gets_tiles_that_divide_its_lines(cpu_family):
    pd = planned(cpu_family, conv((2, 1, 9, 18), (6, 1, 5, 5)), RESIDUAL)
    assert gemm_of(pd).micro_kernel.row_offsets == tuple(range(7))
    check(pd)


def test_a_long_sum_is_shared_and_gives_the_same_bits_each_time(cpu_family):
    pd, rng = planned(cpu_family, matmul(20, 40001, 14), RESIDUAL), np.random.default_rng(0)
    assert templates(pd) == ["gemm", "direct_vector"]
    check(pd)
    arrays = {name: rng.standard_normal(pd.descs[name].dims) for name in ("src", "weights")}
    assert len({check(pd, atol=0.01, **arrays)["dst"].tobytes() for _ in range(4)}) == 1


def test_every_candidate_is_right(cpu_family):
    candidates = variants(with_lanes(cpu_family, 8), matmul(5, 700, 300), impl=MATMUL)
    assert len(candidates) >= 4 and candidates[0].chosen_plan.label.endswith("streamed")
    for pd in candidates:
        check(pd)


@pytest.mark.parametrize("op", [pl.Matmul(Desc((7, 8)), Desc((8, 10), strides=(16, 1))), matmul(7, 1, 10, batch=(8,))])
def test_a_partial_panel_that_would_pass_the_end_is_not_read_in_place(cpu_family, op):
    pd = pl.PrimitiveDesc(with_lanes(cpu_family, 8), op)
    assert gemm_of(pd).b_copy
    check(pd)


def test_nan_and_infinity_stay_in_their_row_and_column(cpu_family):
    src, weights = np.ones((13, 9)), np.ones((9, 21))
    src[12, 8], weights[0, 20] = np.nan, np.inf
    dst = check(pl.PrimitiveDesc(cpu_family, matmul(13, 9, 21), impl=MATMUL), src=src, weights=weights)["dst"]
    assert np.isfinite(dst[:12, :20]).all() and np.isnan(dst[12]).all() and np.isposinf(dst[:12, 20]).all()


def test_the_number_of_rows_is_not_in_the_source(cpu_family):
    assert len({planned(cpu_family, matmul(rows, 50, 70)).sources for rows in (256, 300, 5001)}) == 1


@pytest.mark.parametrize("layout", ["any", None])
@pytest.mark.parametrize(("weights", "groups"), [((30, 20, 3, 3), 1), ((6, 20, 1, 1), 1), ((20, 1, 3, 3), 20)])
def test_the_batch_is_not_in_the_source(cpu_family, layout, weights, groups):
    ops = [conv((batch, 20, 7, 7), weights, layout, padding=weights[2] // 2, groups=groups) for batch in (1, 2, 3, 64)]
    assert len({planned(cpu_family, op).sources for op in ops}) == 1


def test_one_image_shares_the_program_however_its_layout_is_spelled(cpu_family):
    weights = Desc((8, 8, 1, 1), layout="any")
    images = [
        Desc((3, 8, 9, 9), layout="axb"),
        Desc((1, 8, 9, 9), layout="aBcd8b"),
        Desc((1, 8, 9, 9), strides=(1, 1, 72, 8)),
    ]
    ops = [pl.ConvForward(src, weights, dst=Desc(src.dims, layout="axb")) for src in images]
    assert len({planned(cpu_family, op).sources for op in ops}) == 1


def test_the_source_opens_with_the_example_of_the_core():
    op = matmul(128, 384, 1024)
    [launch] = next(iter(panel_cpu.plans(op, pl.Attr(), cpu(8, 16)))).launches
    assert launch.grid == (8, 1, 1)
    assert render(launch, False).splitlines()[1:4] == [
        "// Tile: MR = 6 by NR = 16.",
        "// Block: KC = 192, NC = 176, MC = 276.",
        "// Operands: A is read in place, and B is packed.",
    ]


@pytest.mark.parametrize("lanes", REGISTERS)
def test_packed_weights_serve_any_number_of_rows(cpu_family, lanes):
    engine = with_lanes(cpu_family, lanes)
    pds = [pl.PrimitiveDesc(engine, matmul(rows, 50, 70, weights="any")) for rows in (1, 7, 5000)]
    assert len({pd.descs["weights"] for pd in pds}) == 1
    assert all(gemm_of(pd).b_copy is None for pd in pds)


def test_the_gpu_family_declines(gpu_family):
    for op, name in (matmul(9, 9, 9), MATMUL), (conv((1, 4, 9), (4, 4, 3)), CONV):
        with pytest.raises(pl.Unimplemented, match="gpu kernel family; needs cpu"):
            pl.PrimitiveDesc(gpu_family, op, impl=name)


def test_chunks_and_packing_are_clean_in_the_simulator():
    done = simulate("cpu", *PROBLEMS)
    assert done.stderr[:3000] == ""
    assert {MATMUL, CONV} <= set(done.stdout.split())
