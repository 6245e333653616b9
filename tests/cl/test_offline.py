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


@pytest.mark.parametrize(
    ("target", "problem"),
    [
        ("sm_86", "--conv --dir=FWD_I --stag=axb g96mb32ic96ih56oc96kh7ph3"),
        ("gfx1100", "--conv --dir=FWD_I --stag=axb --dt=u8:s8:u8 g96mb32ic96ih56oc96kh7ph3"),
        ("dg2", "--conv --dir=FWD_I --stag=axb --dt=f16 g96mb32ic96ih56oc96kh7ph3"),
        ("dg2", "--attention 32x1024x128:32x1024x128:32x1024x128"),
        ("dg2", "--lrn --dir=BWD_D mb32ic96ih56"),
    ],
)
def test_a_kernel_fits_the_registers(target, problem):
    assert [found.spills for found in surveyed(target, problem)] == [0]


@pytest.mark.parametrize(
    ("target", "swap", "load"), [("sm_86", "SHFL", "LDG"), ("gfx90a", "ds_bpermute", "global_load")]
)
def test_softmax_loads_its_row_once_and_swaps_in_sub_groups(target, swap, load):
    [found] = surveyed(target, "--softmax 4096x1024")
    assert not found.spills and swap in found.assembly
    assert found.assembly.count(load) == 4


def test_nvidia_divides_exactly():
    require_toolchain("nvidia")
    source = "kernel void divide(global float *x) { x[get_global_id(0)] /= x[0]; }"
    target = TARGETS["sm_86"]
    approximate = target.compiler(source, "-cl-std=CL1.2", target.architecture)
    assert "FCHK" in target.compile_source(source).assembly and "FCHK" not in approximate.assembly
