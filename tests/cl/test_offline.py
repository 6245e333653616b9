"""The kernels that dispatch picks for real GPUs, through those GPUs' compilers."""

import pytest

from primlib.cl.profiles import profile_engine
from tools.gpu.resources import DEFAULT, is_lean, survey
from tools.gpu.suites import cases


@pytest.mark.parametrize("profile", ["h100", "mi210"])
def test_resnet_and_a_large_matmul_are_lean(profile):
    """Layers with the same tile, window and strides differ only in their constants, so the first stands for all."""
    kinds = {}
    for case in cases(DEFAULT):
        tile = case.primitive_desc(profile_engine(profile)).chosen_plan.launches[0].plan.tile
        kinds.setdefault((tile, getattr(case.op, "axes", None) and (case.op.axes[0].kernel, case.op.strides)), case)
    found = list(survey(profile, kinds.values()))
    assert len(found) >= 7
    assert [name for name, _, own in found if own.spills] == []
    # The stem gathers 3 channels one element at a time. On AMD that misses the target; see docs/gpu.md.
    known = ["resnet50:stem*1"] if profile == "mi210" else []
    assert [name for name, _, own in found if not is_lean(own)] == known


@pytest.mark.parametrize("option", ["--dt=f16", "--dt=bf16", "--attr-fpmath=tf32"])
def test_the_matrix_unit_kernel_assembles(option):
    [(_, _, found)] = survey("h100", cases(f"--matmul {option} 4096x4096:4096x4096"))
    assert not found.spills
    assert any("HMMA" in line for line in found.loop)
    assert any("LDGSTS" in line for line in found.loop)
