"""The kernels that dispatch picks for real GPUs, through those GPUs' own compilers."""

import pytest

from tests.support import require_toolchain
from tools.gpu.offline import TARGETS, CompileError
from tools.gpu.resources import DEFAULT_TARGETS, survey
from tools.gpu.suites import cases

KERNEL = """
kernel void sums(global float *x, global const int *at, int n) {
  float table[LENGTH];
  for (int i = 0; i < LENGTH; i++) table[i] = x[get_global_id(0) + i * n];
  for (int i = 0; i < n; i++) table[at[i + get_global_id(0)] % LENGTH] += x[i] * table[at[i] % LENGTH];
  x[get_global_id(0)] = table[n % LENGTH];
}
"""


@pytest.fixture(params=DEFAULT_TARGETS)
def target(request):
    require_toolchain(TARGETS[request.param].toolchain)
    return request.param


def surveyed(target, arguments):
    require_toolchain(TARGETS[target].toolchain)
    return [finding.resources for finding in survey(target, cases(arguments))]


def test_private_memory_in_a_loop_is_found(target):
    in_registers, in_memory = (TARGETS[target].compile_source(KERNEL.replace("LENGTH", n)) for n in ("1", "600"))
    assert (in_registers.spills, in_registers.private_in_loop) == (0, 0)
    assert in_memory.spills >= 2400 and in_memory.private_in_loop > 0
    with pytest.raises(CompileError, match="LENGTH"):
        TARGETS[target].compile_source(KERNEL)


def test_the_matrix_unit_kernel_assembles():
    [found] = surveyed("sm_90", "--matmul --dt=f16 4096x4096:4096x4096")
    assert not found.private_in_loop
    assert any(name.startswith("HMMA") for name in found.matrix_or_dot)
    assert any("LDGSTS" in line for line in found.loop)


def test_a_large_matmul_is_mostly_products():
    [found] = surveyed("sm_90", "--matmul 4096x4096:4096x4096")
    assert not found.spills and found.fma_share() > 0.75
