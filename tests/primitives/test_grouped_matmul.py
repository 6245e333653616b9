"""Grouped matmul: the reference against PyTorch, and the kernels against the reference."""

import numpy as np
import pytest
import torch

import primlib as pl
from primlib.bench.parse.grammar import expand
from primlib.cl.profiles import profile_engine
from tests.support import check, run

D, CPU = pl.MemoryDesc, pl.Engine("cpu")
# For 170 rows or terms: every height of a tile, more than a chunk, and then sizes that do not add up.
SIZES = [[1, 2, 3, 164], [0, 5, 165, 0], [9, -4, 2**31 - 1, 2**31 - 1], [-(2**31), 3, 0, 0]]


def case_of(options):
    [case] = expand(["--grouped-matmul", *options.split()])
    return case


def test_the_reference_and_its_gradient_agree_with_pytorch():
    torch.manual_seed(0)
    x, w, bias, diff = torch.randn(9, 5), torch.randn(4, 5, 3, requires_grad=True), torch.randn(4, 3), torch.randn(9, 3)
    sizes = [2, 0, 6, 1]
    expert = torch.arange(4).repeat_interleave(torch.tensor(sizes))
    want = torch.einsum("mk,mkn->mn", x, w[expert]) + bias[expert]
    want.backward(diff)
    got = pl.functional.grouped_matmul(x.numpy(), w.detach().numpy(), sizes, bias.numpy(), engine=CPU)
    np.testing.assert_allclose(got, want.detach(), atol=1e-5)
    gradient = pl.functional.grouped_matmul(x.numpy().T, diff.numpy(), sizes, engine=CPU)
    np.testing.assert_allclose(gradient, w.grad, atol=1e-5)


@pytest.mark.parametrize(("sizes", "experts"), [([-1, 1, 0], [1, 2, 2]), ([2, 5, 5], [0, 0, 1])])
def test_sizes_that_do_not_add_up(sizes, experts):
    pd = pl.PrimitiveDesc(CPU, case_of("3x1:3x1x1").op)
    got = run(pd, src=np.ones((3, 1)), weights=np.arange(3).reshape(3, 1, 1), sizes=sizes)
    assert got["dst"].ravel().tolist() == experts


@pytest.mark.parametrize(
    "options",
    [
        "--bia-dt=f32 --attr-scales=wei:5 --attr-post-ops=mul:f32:1 170x140:4x140x70",
        "--dt=bf16:s8:f32 --wtag=acb --attr-zero-points=wei:5:s8 170x21:4x21x67",
        "--wtag=abc --dt=f32:f16:f32 170x21:4x21x131",
        "--grouped=1:4 --stag=ba 9x170:170x131",
    ],
)
def test_fast_kernels(opencl, options):
    case = case_of(options)
    pd = pl.PrimitiveDesc(opencl, case.op, case.attr)
    assert not pd.is_generic
    for sizes in SIZES:
        check(pd, sizes=sizes)


def test_the_generic_kernel(cpu_family):
    case = case_of("--dt=u8:s8:s32 --bia-dt=f32 170x70:4x70x3")
    for sizes in SIZES:
        check(pl.PrimitiveDesc(cpu_family, case.op, impl="cl:grouped_matmul:ref"), sizes=sizes)


@pytest.mark.parametrize("profile", ["h100", "docs/avx2.json"])
def test_the_number_of_rows_stays_out_of_the_source(profile):
    ops = [case_of(f"{rows}x64:4x64x96").op for rows in (70, 333, 5000)]
    assert len({tuple(pl.PrimitiveDesc(profile_engine(profile), op).sources) for op in ops}) == 1


def test_integers_whose_sums_can_overflow_are_declined():
    report = pl.dispatch(profile_engine("h100"), case_of("--dt=u8:s8:f32 2x70000:2x70000x2").op)
    assert "a sum of these integers can reach 2284800000" in report.entries[0].reason


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([1, 1], r"sizes add up to 2; src \(3, 4\) needs 3"),
        ([4, -1], "sizes reach from -1 to 4"),
        ([1.5, 1.5], "sizes are float64; they must be integers"),
        ([1, 1, 1], r"weights has dims \(2, 4, 5\); the other arguments need \(3, 4, 5\)"),
    ],
)
def test_wrong_sizes_are_refused(sizes, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.functional.grouped_matmul(np.ones((3, 4)), np.ones((2, 4, 5)), sizes, engine=CPU)


def test_benchdnns_option():
    [case] = expand(["--matmul", "--grouped=0:3:2+0+6:6", "--attr-post-ops=mul:f32:3:grouped", "8x4:3x4x5"])
    assert case.given["sizes"].tolist() == [2, 0, 6] and case.flops == 320
    assert case.attr.operands["post_op_0"] == D((8, 5))
