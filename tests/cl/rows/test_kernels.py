"""Each way through the core, against the reference. Many shapes cost little, since they share programs."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.bench.run.verify import verify, verify_repeatable
from primlib.cl.cores import sub_group
from primlib.cl.cores.rows import strips
from primlib.cl.profiles import PROFILES
from tests import row_strategies
from tests.cl.plans import variants
from tests.support import check, run


def launches_of(pd):
    return sum(launch.template.startswith("cores/rows/") for launch in pd.chosen_plan.launches)


def verify_line(engine, line, suffix, launches=None):
    for case in expand(line.split()):
        pd = case.primitive_desc(engine)
        assert pd.impl_name.endswith(suffix) and launches in (None, launches_of(pd)), case.repro
        verdict = verify(pd, case.inplace)
        assert verdict.ok and not verdict.doubt, (case.repro, verdict)


def shapes(form, sizes):
    return " ".join(form.format(size) for size in sizes)


@pytest.mark.parametrize(
    "launches, line",
    [
        (1, "--softmax --inplace=true " + shapes("3x{}", [*range(4, 50), 2047, 2049, 4100, 2**14])),
        (1, "--softmax --inplace=true " + shapes("2x5x{}", [16, 17, 31, 511, 513, 527, 1030]) + " 2x300x70 1x2048x17"),
        (3, "--softmax --inplace=true 1x70001 2x33333"),
        (1, "--softmax --dir=BWD_D --alg=LOGSOFTMAX --sdt=bf16 --ddt=f16 --stag=axb --dtag=abx 2x19x3x5"),
        (1, "--bnorm --flags=CHA --inplace=true mb3ic5iw37 mb2ic3iw16"),
        (3, "--bnorm --flags=CHR --dir=FWD_D,BWD_DW --inplace=true --tag=axb mb3ic19iw1001 mb2ic530iw1025"),
        (3, "--bnorm --flags=CH --inplace=true --tag=axb mb8ic64ih48"),
        (3, "--bnorm mb4ic1ih512"),
        (3, "--bnorm --flags=CHR mb17ic5iw7"),
        (1, "--bnorm --flags=GCH --dir=FWD_I --attr-post-ops=relu:0.5+add:f32:per_oc --tag=aBx16b mb2ic32iw9"),
        (2, "--lnorm --flags=CH --dir=BWD_DW --inplace=true 3x16 130x37 5x41x100"),
        (3, "--gnorm --flags=CH --tag=axb g6mb2ic18iw20"),
        (1, "--gnorm --flags=CH --tag=axb --inplace=true --dir=FWD_D,BWD_D g16mb2ic48iw21"),
        (4, "--gnorm --flags=CH --dir=BWD_DW --inplace=true --tag=axb g6mb2ic18iw20"),
        (2, "--reduction --attr-post-ops=sum+add:f32 300000:1 2x3x50000:1x3x1 3000x21:1x21"),
        (1, "--reduction --alg=min --sdt=s8 --ddt=s8 3x4x5x6x17:3x1x5x1x17"),
        (1, "--lnorm --dt=f64 --flags=M 3x21"),
    ],
)
def test_strips(cpu_family, launches, line):
    verify_line(cpu_family, line, ":strips_cpu", launches)


@pytest.mark.parametrize(
    "launches, line",
    [
        (1, "--softmax --inplace=true " + shapes("37x{}", [3, 5, 17, 63, 257, 1031, 4, 36, 1028])),
        (1, "--softmax --dir=BWD_D --sdt=f16 --ddt=f16 2x19x8 3x5x264"),
        (3, "--bnorm --flags=CHR --tag=axb mb3ic12iw3001"),
        (2, "--lnorm --flags=CH --dir=BWD_DW --inplace=true 30x37"),
        (3, "--gnorm --flags=CH --tag=axb g6mb2ic18iw20"),
        (2, "--reduction --alg=max 300000:1 --alg=sum 5x3x50000:1x3x1"),
    ],
)
def test_teams(gpu_family, launches, line):
    verify_line(gpu_family, line, ":teams_gpu", launches)


@pytest.mark.usefixtures("unoptimised")
def test_every_group_size(gpu_family):
    op = pl.Reduction(pl.MemoryDesc((3, 4001)), axes=1)
    for pd in variants(gpu_family, op, impl="cl:reduction:teams_gpu"):
        check(pd)


def test_groups_that_straddle_blocks_take_the_generic_kernel_or_reorders(cpu_family):
    verify_line(cpu_family, "--gnorm --flags=CH --tag=aBx8b g4mb2ic12iw5", ":ref")
    verify_line(cpu_family, "--gnorm --dir=BWD_D --tag=aBx8b --inplace=true g4mb2ic12iw1400", ":relaid_cpu")


def test_groups_that_straddle_blocks_go_by_planes_in_larger_images(cpu_family):
    line = "--gnorm --flags=CH,GCH --tag=aBx8b --inplace=true --attr-post-ops=relu g4mb2ic12iw2400"
    verify_line(cpu_family, line, ":strips_cpu")


@pytest.mark.parametrize(
    "line",
    [
        "--bnorm --flags=CH --tag=aBx8b mb2ic21iw1500",
        "--softmax --dir=FWD_D,BWD_D --stag=aBx16b --dtag=aBx16b 2x24x3",
        "--reduction --alg=max --stag=aBx8b --dtag=abx 3x11x5:3x11x1",
        "--bnorm --flags=CHA --dir=BWD_DW --tag=aBx16b mb2ic17iw3",
        "--softmax --stag=aBx8b --dtag=aBx16b --ddt=bf16 1x4001x2",
    ],
)
def test_padded_blocks_are_taken_whole(cpu_family, line):
    verify_line(cpu_family, line, ":strips_cpu")


@pytest.mark.parametrize(
    "op",
    [
        pl.SoftmaxForward(pl.MemoryDesc((2, 24, 3), layout="aBx16b"), axis=1),
        pl.BatchNormForward(pl.MemoryDesc((2, 21, 3), layout="aBx8b"), shift=pl.MemoryDesc((21,)), training=True),
        pl.EltwiseForward(pl.MemoryDesc((2, 21, 3), layout="aBx16b"), algorithm="exp"),
        pl.Reorder(pl.MemoryDesc((2, 21, 9)), pl.MemoryDesc((2, 21, 9), layout="aBx16b")),
    ],
    ids=lambda op: op.family,
)
def test_a_kernel_that_fills_the_padding_needs_no_launch_for_that(cpu_family, op):
    pd = pl.PrimitiveDesc(cpu_family, op)
    assert len(pd.sources) == 1
    check(pd, rtol=1e-5, atol=1e-5)


@settings(max_examples=5)
@given(op=row_strategies.problems(("abx", "axb", "aBx4b"), (1, 3, 4, 20)))
def test_random_problems(opencl, op):
    assert verify(pl.PrimitiveDesc(opencl, op)).faults == []


def test_the_scales_of_src_may_vary(opencl):
    op = pl.SoftmaxForward(pl.MemoryDesc((3, 20)))
    check(pl.PrimitiveDesc(opencl, op, pl.Attr(scales={"src": pl.Quant(3, groups=(1, 4))})), rtol=1e-6)


def test_an_operand_that_broadcasts_along_the_innermost_rows(opencl):
    """Dims 1 and 2 join as one axis of rows, along which the operand takes a step of 3 after every 4 rows."""
    attr = pl.Attr([pl.PostBinary("add", pl.MemoryDesc((1, 6, 1), strides=(18, 3, 1)))])
    check(pl.PrimitiveDesc(opencl, pl.Reduction(pl.MemoryDesc((5, 6, 4)), axes=0), attr))


def test_gaps_and_misaligned_views(opencl):
    src, dst = pl.MemoryDesc((3, 2, 20), strides=(100, 24, 1)), pl.MemoryDesc((3, 2, 20), strides=(21, 70, 1))
    check(pl.PrimitiveDesc(opencl, pl.LayerNormForward(src, dst, rms=True)), rtol=1e-6, misalign=1)


@pytest.mark.parametrize("misalign", [0, 1])
def test_stores_that_bypass_the_cache(cpu_family, monkeypatch, misalign):
    monkeypatch.setattr(strips, "exceeds_cache", lambda tensors, device: True)
    for dims in (5, 48), (2, 5, 48):
        pd = pl.PrimitiveDesc(cpu_family, pl.SoftmaxBackward(pl.MemoryDesc(dims), axis=1))
        assert "stream" in pl.Primitive(pd).source
        check(pd, misalign=misalign)


def test_a_split_sum_is_repeatable(opencl):
    pd = pl.PrimitiveDesc(opencl, pl.Reduction(pl.MemoryDesc((300000,)), axes=0, algorithm="norm_lp_sum", p=1.5))
    assert launches_of(pd) == 2 and verify_repeatable(pl.Primitive(pd)).ok


@pytest.mark.parametrize("dims", [(2**22,), (2**18, 16)])
def test_long_sums_stay_accurate(opencl, dims):
    """Added one by one in f32, these tenths come out 0.3% to 4% off."""
    got = run(pl.PrimitiveDesc(opencl, pl.Reduction(pl.MemoryDesc(dims), axes=0)), src=np.full(dims, 0.1, "f4"))
    np.testing.assert_allclose(got["dst"], dims[0] / 10, rtol=1e-5)


def test_integers_past_24_bits_are_exact(opencl):
    src = np.full(100001, 255, "u1")
    op = pl.Reduction(pl.MemoryDesc(src.shape, "u8"), pl.MemoryDesc((1,), "s32"))
    assert run(pl.PrimitiveDesc(opencl, op), src=src)["dst"] == [25500255]


def test_a_row_in_registers_agrees_with_the_plain_tree(gpu_family):
    """A team of 256 has several sub-groups, and its members' last slots lie past the end of the row."""
    pds = list(
        variants(gpu_family, pl.SoftmaxForward(pl.MemoryDesc((37, 1031))), pl.Attr(), impl="cl:softmax:teams_gpu")
    )
    fast, plain = (pd.chosen_plan.launches[0].plan for pd in (pds[0], pds[-1]))
    assert (fast.slots, fast.team_size, plain.slots, plain.sub_group) == (8, 256, 0, None)
    assert fast.sub_group or not gpu_family.backend.device.is_cpu
    check(pds[0], rtol=1e-6)
    check(pds[-1], rtol=1e-6)


def test_a_swap_that_fails_its_self_check_is_not_used():
    device = dataclasses.replace(PROFILES["h100"], fault=lambda feature: f"{feature} broke")
    assert sub_group.checked_sub_group(PROFILES["h100"]) and not sub_group.checked_sub_group(device)
    assert "is wrong in" in sub_group.check_sub_group(device, lambda plan, inputs: np.zeros(plan.descs["dst"].dims))
