"""The kernels for few rows against the reference, at the edges of their runs, tiles and panels."""

import copy
import dataclasses

import numpy as np
import pytest

import primlib as pl
from primlib import MemoryDesc as Desc
from primlib.bench.check.reference import load, reference
from primlib.cl.profiles import profile_engine
from primlib.dtypes import DTYPES
from tests.support import check, run, small_integers


def product(m, k, n, dtype, group=32, zero_points=None, batch=(), scales="f16", **attributes):
    ones = [1] * len(batch)
    op = pl.Matmul(Desc((*batch, m, k)), Desc((*ones, k, n), dtype, "any"), Desc((*ones, 1, n)))
    if group:
        grouped = {"mask": 3 << len(batch), "groups": (group, 1)}
        attributes["scales"] = {"weights": pl.Quant(dtype=scales, **grouped)}
        if zero_points:
            attributes["zero_points"] = {"weights": pl.Quant(dtype=zero_points, **grouped)}
    return op, pl.Attr(**attributes)


def planned(engine, op, attr):
    return pl.PrimitiveDesc(engine, op, attr, impl=f"cl:matmul:few_rows_{engine.backend.device.family}")


def without_vnni(engine, lanes):
    backend = copy.copy(engine.backend)
    facts = {"lanes": lanes, "vector_registers": 16, "fault": lambda feature: "it is switched off"}
    backend.device = dataclasses.replace(backend.device, **facts)
    return pl.Engine.from_backend(backend)


def check_exactly(pd):
    """Weights take their type's whole range. Each 8 terms of src hold a 127, so dynamic scales lose nothing."""
    rng = np.random.default_rng(0)
    limits = DTYPES[pd.op.weights.dtype]
    weights = rng.integers(max(limits.lowest, -128), min(limits.highest, 255) + 1, pd.op.weights.dims)
    if pd.op.weights.dtype == "f4_e2m1":
        weights = rng.integers(0, 16, weights.shape, np.uint8).view(limits.numpy).astype("f4")
    src = rng.integers(-9, 10, pd.op.src.dims)
    src[..., ::8] = rng.choice([-127, 127], src[..., ::8].shape)
    check(pd, src=src, weights=weights, misalign=1 if pd.engine.backend.device.family == "cpu" else 0)


@pytest.mark.parametrize(
    "problem",
    [
        product(1, 96, 70, "s4"),
        product(3, 80, 33, "u4", 16, "u4", post_ops=[pl.PostSum(), pl.PostEltwise("relu")]),
        product(2, 72, 40, "s8", 24, "s8"),
        product(5, 136, 70, "f16", 0),
        product(1, 160, 70, "s4", 64, dynamic_scales=32),
        product(11, 104, 38, "u4", 32, "u4", dynamic_scales=64),
        product(2, 48, 16, "s8", 0, dynamic_scales=48),
        product(1, 64, 20, "u8", 32, "u8", dynamic_scales=16),
        product(1, 96, 70, "f4_e2m1", scales="e8m0", dynamic_scales=32),
        product(3, 80, 33, "f4_e2m1", 16, scales="f8_e4m3"),
    ],
)
def test_sums_of_integers_are_exact(opencl, problem):
    check_exactly(planned(opencl, *problem))


@pytest.mark.parametrize(
    ("lanes", "problem"),
    [
        (8, product(7, 77, 21, "s4")),
        (8, product(37, 131, 21, "u4", 64, "s32", dynamic_scales=64)),
        (8, product(1, 64, 16, "s8", dynamic_scales=32)),
        (8, product(2, 64, 21, "f4_e2m1", scales="e8m0")),
        (4, product(2, 64, 9, "s4", dynamic_scales=32)),
    ],
)
def test_narrower_processors(cpu_family, lanes, problem):
    check_exactly(planned(without_vnni(cpu_family, lanes), *problem))


@pytest.mark.parametrize(("dtype", "extreme"), [("u4", 15), ("u8", 255), ("f4_e2m1", 6)])
def test_no_sum_saturates_without_vnni(cpu_family, dtype, extreme):
    pd = planned(without_vnni(cpu_family, 8), *product(1, 128, 16, dtype, 128, dynamic_scales=128))
    check(pd, src=np.full((1, 128), -127), weights=np.full((128, 16), extreme))


def normal_inputs(pd):
    rng = np.random.default_rng(1)
    arrays = small_integers(pd)
    for name in "src", *pd.attr.prologue_operands:
        arrays[name] = 0.5 + rng.standard_normal(pd.descs[name].dims, np.float32)
    return arrays


def check_closely(pd, arrays):
    want = reference(pd.op, arrays, pd.attr)["dst"]
    np.testing.assert_allclose(run(pd, **arrays)["dst"], want, atol=2e-6 * np.nanmax(abs(want[np.isfinite(want)])))


ROW = Desc((1, 72))


@pytest.mark.parametrize(
    "problem",
    [
        product(1, 72, 20, "s4", 8, prologue=pl.Prologue.rms_norm(ROW), dynamic_scales=32),
        product(3, 72, 20, "bf16", 0, prologue=pl.Prologue.layer_norm(ROW, Desc((1, 72), "f16"), 0.1)),
        product(2, 72, 20, "f32", 0, prologue=pl.Prologue.gate(Desc((2, 72), strides=(144, 1))), dynamic_scales=16),
        product(7, 72, 20, "f16", 0, prologue=pl.Prologue.rms_norm(ROW), dynamic_scales=32),
    ],
)
def test_prologues(opencl, problem):
    pd = planned(opencl, *problem)
    check_closely(pd, normal_inputs(pd))


@pytest.mark.parametrize("group", [5, 300])
def test_the_generic_kernel_prepares_any_src(opencl, group):
    prologue = pl.Prologue(lambda x, shift: x + shift, norm="layer", shift=Desc((2, 1, 1)))
    op = pl.Matmul(Desc((2, 3, 203), "f16", "cab"), Desc((2, 203, 4)), dst=Desc((2, 3, 4)))
    pd = pl.PrimitiveDesc(opencl, op, pl.Attr(prologue=prologue, dynamic_scales=group), impl="cl:matmul:ref")
    check_closely(pd, normal_inputs(pd))


@pytest.mark.parametrize(
    "problem", [product(3, 80, 33, "u4", 16, "u4"), product(11, 104, 38, "u4", 32, "u4", dynamic_scales=64)]
)
def test_infinity_and_nan_spread_as_in_the_reference(opencl, problem):
    pd = planned(opencl, *problem)
    arrays = normal_inputs(pd)
    arrays["src"][0, 70] = np.inf
    arrays["src"][1, 3] = np.nan
    arrays["src"][2, :64] = 0
    check_closely(pd, arrays)


def test_varying_rows_share_the_weights_and_few_sources(opencl):
    batch, length = pl.Dim("batch"), pl.Dim("length")
    gate = pl.Prologue.gate(Desc((batch, length, 64)))
    op, attr = product(length, 64, 40, "s4", batch=(batch,), prologue=gate)
    pd = planned(opencl, op, attr)
    primitive, stream, rng = pl.Primitive(pd), pl.Stream(opencl), np.random.default_rng(0)
    sources = set()
    for sizes in ({"batch": b, "length": n} for b, n in [(1, 1), (1, 2), (2, 3), (3, 5), (1, 33), (2, 40)]):
        sized = pl.PrimitiveDesc(opencl, op.with_descs(pd.descs).at(sizes), attr.at(sizes))
        sources |= set(sized.sources)
        arrays = small_integers(sized, seed=int(rng.integers(99)))
        memories = load(sized, arrays)
        primitive.execute(stream, **memories)
        want = reference(sized.op, arrays, sized.attr)["dst"]
        np.testing.assert_allclose(memories["dst"].to_numpy(), want, atol=2e-6 * abs(want).max())
    assert len(sources) <= (2 if opencl.backend.device.family == "cpu" else 4)


def test_many_rows_run_on_a_gemm_with_the_same_weights(opencl):
    op, attr = product(pl.Dim("rows"), 72, 20, "f16", 0, prologue=pl.Prologue.rms_norm(ROW), dynamic_scales=32)
    few = planned(opencl, op.at({"rows": 1}), attr)
    many = planned(opencl, op.at({"rows": 19}), attr)
    assert few.descs["weights"] == many.descs["weights"]
    assert "gemm" in many.chosen_plan.launches[1].template
    check_closely(many, normal_inputs(many))


def test_a_row_too_long_for_local_memory_is_prepared_by_a_launch_of_its_own():
    op, attr = product(1, 14336, 64, "s4", prologue=pl.Prologue.gate(Desc((1, 14336))))
    templates = [launch.template for launch in planned(profile_engine("h100"), op, attr).chosen_plan.launches]
    assert templates == ["cores/few_rows/prepare.cl.mako", "cores/few_rows/gpu.cl.mako"]


def test_an_inner_product_takes_grouped_4_bit_weights(opencl):
    op = pl.InnerProductForward(Desc((2, 64)), Desc((20, 64), "u4", "any"))
    grouped = {"mask": 3, "groups": (1, 32)}
    quants = {"scales": {"weights": pl.Quant(**grouped)}, "zero_points": {"weights": pl.Quant(dtype="u4", **grouped)}}
    pd = pl.PrimitiveDesc(opencl, op, pl.Attr(prologue=pl.Prologue.rms_norm(Desc((1, 64))), **quants))
    assert "few_rows" in pd.impl_name
    arrays = normal_inputs(pd)
    src = arrays["src"] / np.sqrt(np.mean(arrays["src"] ** 2, 1, keepdims=True) + 1e-5) * arrays["prologue_scale"]
    weights = (arrays["weights"] - arrays["weights_zero_points"].repeat(32, 1)) * arrays["weights_scales"].repeat(32, 1)
    np.testing.assert_allclose(run(pd, **arrays)["dst"], src @ weights.T, atol=1e-4)


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (product(1, 64, 16, "s4", 4), "weights_scales has groups of 4 along K; needs a multiple of 8"),
        (product(1, 64, 16, "f32", 0), "both factors are f32"),
        (product(1, 2**17, 16, "s4"), "K is 131072; needs at most 81920"),
        ((pl.Matmul(Desc((1, 64)), Desc((64, 40), "s4")), None), "weights is 64x40:s4:ab; needs BA16b8a"),
    ],
)
def test_it_says_why_it_declines(problem, reason):
    reasons = {entry.name: entry.reason for entry in pl.dispatch(profile_engine("docs/avx2.json"), *problem).entries}
    assert reason in reasons["cl:matmul:few_rows_cpu"]


def test_a_small_product_gives_each_core_work_and_a_large_one_several_tasks():
    engine = profile_engine("docs/avx2.json")
    cores = engine.backend.device.compute_units
    grids = [planned(engine, *product(1, 576, n, "s4")).chosen_plan.launches[0].grid for n in (192, 49152)]
    assert grids == [(cores, 1), (4 * cores, 1)]
