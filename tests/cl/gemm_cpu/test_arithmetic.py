"""Integers, dequantized weights, the processor's dot products and semirings."""

import dataclasses
import subprocess
from functools import partial

import numpy as np
import pytest

import primlib as pl
from primlib import MemoryDesc as Desc
from primlib.cl.codegen.render import render
from primlib.cl.cores.arithmetic import DotProduct
from primlib.cl.cores.gemm_cpu.packing import APacking
from primlib.cl.cores.gemm_cpu.probe import TYPES, check_dot, probe_plan
from primlib.cl.driver import probes
from tests.cl.gemm_cpu.devices import MATMUL, conv, cpu, gemm_of, matmul, planned
from tests.support import check

SHIFTED = pl.Attr(zero_points={"src": pl.Quant()})


def typed(op, *types):
    descs = {
        name: Desc(op.descs[name].dims, dtype).like(op.descs[name])
        for name, dtype in zip(("src", "weights", "dst"), types)
    }
    return dataclasses.replace(op, bias=None, **descs)


def extremes(pd):
    """Bytes near the ends of their range, whose sums need more than the 24 bits of a float."""
    rng, ranges = np.random.default_rng(0), {"u8": (240, 256), "s8": (-128, -112)}
    return {name: rng.integers(*ranges[pd.descs[name].dtype], pd.descs[name].dims) for name in ("src", "weights")}


@pytest.mark.parametrize(
    ("lanes", "op"),
    [
        (8, typed(matmul(13, 2501, 37, weights="any"), "u8", "s8", "s32")),
        (16, typed(matmul(13, 2501, 37, "ba", "ba", "ba"), "s8", "u8", "s32")),
        (4, typed(matmul(1, 1, 1), "s8", "s8", "s32")),
        (8, typed(conv((2, 133, 5, 5), (20, 133, 3, 3), padding=1), "u8", "u8", "s32")),
        (8, typed(conv((2, 3, 9, 9), (20, 3, 7, 7), padding=3, strides=2), "u8", "s8", "s32")),
        (8, typed(conv((1, 19, 9, 9), (19, 1, 3, 3), padding=1, groups=19), "u8", "s8", "s32")),
    ],
)
def test_integer_sums_are_exact(cpu_family, lanes, op):
    pd = planned(cpu_family, op, lanes=lanes)
    check(pd, **extremes(pd))


@pytest.mark.parametrize("zero_point", [3, -255, 256, -40000, 2**31 - 1])
def test_any_zero_point_is_exact_and_leaves_the_padding_out(cpu_family, zero_point):
    pd = planned(cpu_family, typed(conv((1, 17, 5, 5), (20, 17, 3, 3), padding=1), "u8", "s8", "s32"), SHIFTED)
    check(pd, src_zero_points=[zero_point], **extremes(pd))


@pytest.mark.parametrize(("zero_point_type", "limit"), [(None, 65793), ("u8", 65793), ("s8", 43804), ("s32", 32896)])
def test_a_sum_that_could_overflow_is_declined(cpu_family, zero_point_type, limit):
    """A term of u8 minus a zero point of these types reaches 255, 255, 383 and 510, and one of s8 reaches 128."""
    attr = zero_point_type and pl.Attr(zero_points={"src": pl.Quant(dtype=zero_point_type)})
    pl.PrimitiveDesc(cpu_family, typed(matmul(2, limit, 2), "u8", "s8", "s32"), attr, impl=MATMUL)
    with pytest.raises(pl.Unimplemented, match=f"{limit + 1} terms; needs at most {limit} to fit s32"):
        pl.PrimitiveDesc(cpu_family, typed(matmul(2, limit + 1, 2), "u8", "s8", "s32"), attr, impl=MATMUL)


def test_the_longest_sum_of_the_largest_terms_is_exact(cpu_family):
    attr = pl.Attr(zero_points={"src": pl.Quant(dtype="u8")})
    pd = pl.PrimitiveDesc(cpu_family, typed(matmul(2, 65793, 2), "u8", "s8", "s32"), attr, impl=MATMUL)
    dst = check(pd, src=np.zeros((2, 65793), "u1"), weights=np.full((65793, 2), -128), src_zero_points=[255])["dst"]
    assert (dst == 255 * 128 * 65793).all()


@pytest.mark.parametrize(("dtype", "layout", "rows"), [("s4", "any", 13), ("u4", "ba", 2), ("s8", "ba", 20)])
def test_weights_are_dequantized_by_groups(cpu_family, dtype, layout, rows):
    groups = partial(pl.Quant, 3, groups=(32, 1))
    attr = pl.Attr(scales={"weights": groups()}, zero_points={"weights": groups(dtype="u8")})
    check(planned(cpu_family, typed(matmul(rows, 330, 38, weights=layout), "f32", dtype, "f32"), attr))


@pytest.mark.parametrize("dot", TYPES)
def test_the_portable_dot_products_pass_the_probe(cpu_family, dot):
    backend = cpu_family.backend
    assert check_dot(backend.device, dot, partial(probes.run_plan, backend), is_native=False) == ""


def test_the_probe_finds_wrong_sums():
    assert "wrong in 16 of 16" in check_dot(cpu(8, 16), "u8s8", lambda plan, inputs: np.zeros((2, 8)))


@pytest.mark.parametrize(
    ("dot", "lanes", "processor", "instruction"),
    [
        ("u8s8", 16, "cascadelake", "vpdpbusd"),
        ("s8u8", 8, "alderlake", "vpdpbusd"),
        ("s16", 16, "cascadelake", "vpdpwssd"),
        ("bf16", 16, "cooperlake", "vdpbf16ps"),
    ],
)
def test_the_native_dot_products_compile_to_their_instructions(dot, lanes, processor, instruction):
    [launch] = probe_plan(cpu(lanes, 32), DotProduct(dot, is_native=True)).launches
    command = f"clang-15 -x cl -cl-std=CL1.2 -O2 -w -target x86_64-linux-gnu -march={processor} -S - -o -".split()
    assert instruction in subprocess.run(command, input=render(launch, False), capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("types", "attr", "dot"),
    [
        (("u8", "s8"), None, "u8s8"),
        (("s8", "u8"), None, "s8u8"),
        (("s8", "s8"), None, "s16"),
        (("u8", "s8"), SHIFTED, "s16"),
        (("bf16", "bf16"), None, "bf16"),
    ],
)
def test_a_device_that_passes_the_probe_gets_the_instruction(cpu_family, types, attr, dot):
    """Where the compiler lacks the instruction after all, the portable dot product takes its place."""
    pd = planned(cpu_family, typed(conv((2, 7, 6, 6), (20, 7, 3, 3), padding=1), *types, "f32"), attr)
    device = dataclasses.replace(pd.engine.backend.device, fault=lambda feature: "")
    pd.engine.backend.device = device
    pd = pl.PrimitiveDesc(pd.engine, pd.op, attr, impl=pd.impl_name)
    assert gemm_of(pd).arithmetic.dot == DotProduct(dot, is_native=True)
    check(pd)


def test_a_transposed_bf16_factor_is_packed_by_squares(cpu_family):
    """K is odd, so the last word of each row holds one term."""
    pd = planned(cpu_family, pl.Matmul(Desc((29, 75), "bf16", "ba"), Desc((75, 20), "bf16"), dst=Desc((29, 20))))
    pd.engine.backend.device = dataclasses.replace(pd.engine.backend.device, fault=lambda feature: "")
    pd = pl.PrimitiveDesc(pd.engine, pd.op, impl=pd.impl_name)
    assert gemm_of(pd).arithmetic.dot and gemm_of(pd).a_packing is APacking.SQUARES
    check(pd)


@pytest.mark.parametrize(
    ("semiring", "op"),
    [
        ("min_plus", matmul(13, 1203, 137)),
        ("max_plus", matmul(2, 77, 9, weights="ba")),
        ("squared_distance", conv((2, 17, 5, 5), (20, 17, 3, 3), padding=1)),
        ("max_times", conv((1, 3, 6, 9), (5, 3, 3, 3), None, padding=2)),
        ("max_plus", conv((1, 1, 6, 29), (1, 1, 3, 3), None, padding=1)),
        ("min_plus", conv((1, 19, 6, 6), (19, 1, 3, 3), padding=1, groups=19)),
    ],
)
def test_semirings_skip_padding_and_tails(cpu_family, semiring, op):
    """A zero in the place of any of these elements would win the merge."""
    pd, rng = planned(cpu_family, dataclasses.replace(op, semiring=semiring)), np.random.default_rng(0)
    sign = -1 if semiring.startswith("max") else 1
    check(pd, src=sign * rng.integers(10, 99, op.src.dims), weights=rng.integers(1, 5, op.weights.dims))


def test_nan_survives_a_minimum_wherever_it_stands(cpu_family):
    src, weights = np.ones((13, 1203)), np.ones((1203, 137))
    for row, term in enumerate([0, 1, 2, 3, 600, 1202]):
        src[row, term] = np.nan
    src[6, 5], weights[5, 9] = np.inf, -np.inf
    pd = planned(cpu_family, dataclasses.replace(matmul(13, 1203, 137), semiring="min_plus"))
    dst = check(pd, src=src, weights=weights)["dst"]
    assert np.isnan(dst[:6]).all() and np.isnan(dst[6:]).sum() == 1 and np.isnan(dst[6, 9])


@pytest.mark.parametrize("types", [("u8", "s8", "s32"), ("bf16", "bf16", "f32")])
def test_transposed_weights_are_packed_a_word_at_a_time(cpu_family, types):
    src_type, weights_type, dst_type = types
    src, weights = pl.MemoryDesc((7, 75), src_type), pl.MemoryDesc((75, 21), weights_type, "ba")
    check(pl.PrimitiveDesc(cpu_family, pl.Matmul(src, weights, dst=pl.MemoryDesc((7, 21), dst_type))))
