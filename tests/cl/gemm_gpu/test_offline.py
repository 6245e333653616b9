"""Each vendor's own compiler turns the GEMM into that vendor's instruction, and keeps the main loop in registers."""

import pytest

from tests.support import require_toolchain
from tools.gpu.offline import TARGETS
from tools.gpu.resources import survey
from tools.gpu.suites import cases

GELU = "--attr-post-ops=gelu_erf 4096x768:768x3072"
FOUR_BITS = "--matmul --dt=f16:s4:f16 --attr-fpmath=f16 --attr-scales=wei:per_ocic:f16:32x1 4096x768:768x3072"
DOT = "--matmul --skip-impl=mma_gpu --dt=u8:s8:s32 4096x768:768x3072"


@pytest.mark.parametrize(
    ("target", "problem", "instruction"),
    [
        ("sm_86", FOUR_BITS, "HMMA"),
        ("sm_90", "--conv --dir=FWD_I --dt=f16 mb32ic128ih28oc128kh3ph1", "HMMA"),
        ("sm_86", DOT, "IDP.4A"),
        ("gfx90a", "--matmul --dt=bf16 4096x768:768x3072", "v_mfma_f32_16x16x16bf16"),
        ("gfx90a", DOT, "v_dot4"),
        ("gfx1100", f"--matmul --dt=u8:s8:u8 {GELU}", "v_wmma_i32"),
        ("dg2", "--matmul --dt=f16 4096x768:768x3072", "dpas"),
        ("dg2", f"--matmul {GELU}", ""),
    ],
)
def test_the_main_loop(target, problem, instruction):
    require_toolchain(TARGETS[target].toolchain)
    [found] = (finding.resources for finding in survey(target, cases(problem)))
    assert not found.private_in_loop
    assert " ".join(found.matrix_or_dot).startswith(instruction) and (instruction or found.fma_share() > 0.5)
