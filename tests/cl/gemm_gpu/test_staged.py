"""The GEMM on each vendor's matrix unit and on dot products, through the units' portable twins."""

import dataclasses
import itertools

import numpy as np
import pytest

import primlib as pl
from primlib.cl.cores.gemm_gpu import matrix_unit
from primlib.cl.cores.gemm_gpu.staged import StagedKernel
from primlib.cl.driver import probes
from primlib.cl.profiles import PROFILES, ProfileBackend, profile_engine
from tests.cl.gemm_gpu.units import UNITS, imitate
from tests.cl.plans import variants
from tests.support import check

D, Q = pl.MemoryDesc, pl.Quant
MMA, DOT = "cl:matmul:mma_gpu", "cl:matmul:dot_gpu"


def staged(engine, op, attr=None, impl=MMA, largest=False):
    pd = pl.PrimitiveDesc(engine, op, attr, impl=impl)
    if largest:
        pd = max(variants(engine, op, pd.attr, impl=impl), key=lambda own: own.chosen_plan.launches[0].plan.tile.m)
    assert isinstance(pd.chosen_plan.launches[0].plan, StagedKernel)
    return pd


def all_bytes(op, *names):
    rng = np.random.default_rng(0)
    lowest = {"s8": -128, "u8": 0}
    return {name: rng.integers(0, 256, op.descs[name].dims) + lowest[op.descs[name].dtype] for name in names}


@pytest.mark.parametrize("dtype", ["f16", "s8"])
@pytest.mark.parametrize("name", UNITS)
def test_a_warp_holds_every_element_of_its_blocks(name, dtype):
    unit = matrix_unit.find_matrix_unit(dataclasses.replace(PROFILES["apple-m2"], is_cpu=True, **UNITS[name]), dtype)

    def held(places, length=1):
        members = itertools.product(range(unit.members), places, range(length))
        return [(a.substitute(member=m).constant, b.substitute(member=m).constant + i) for m, (a, b), i in members]

    assert sorted(held(unit.sums)) == list(itertools.product(range(unit.m), range(unit.n)))
    for rows, fragment in (unit.m, unit.a), (unit.n, unit.b):
        assert set(held(fragment.runs, fragment.run_bytes)) == set(
            itertools.product(range(rows), range(unit.depth_bytes))
        )


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.usefixtures("unoptimised")
def test_the_largest_tile_of_each_unit(gpu_family, monkeypatch, unit):
    op = pl.Matmul(D((136, 72), "bf16"), D((72, 136), "s8"), D((1, 136)), D((136, 136)))
    check(staged(imitate(gpu_family, monkeypatch, unit), op, pl.Attr([pl.PostSum(2)]), largest=True))


@pytest.mark.parametrize(
    ("unit", "layouts"),
    [("mma", "ab ba ab"), ("mfma", "ba ab ba"), ("wmma", "ab ab ab"), ("dpas8", "ba ba ab"), ("dpas16", "ab ba ba")],
)
@pytest.mark.usefixtures("unoptimised")
def test_bytes_with_a_zero_point_are_exact(gpu_family, monkeypatch, unit, layouts):
    src, weights, dst = layouts.split()
    op = pl.Matmul(D((24, 150), "u8", src), D((150, 37), "s8", weights), dst=D((24, 37), "s32", dst))
    pd = staged(imitate(gpu_family, monkeypatch, unit), op, pl.Attr(zero_points={"src": Q()}))
    check(pd, **all_bytes(op, "src", "weights"), src_zero_points=[300])


@pytest.mark.parametrize(("architecture", "types"), [("", "s8 u8"), ("gfx1030", "u8 s8")])
def test_dot_products_with_a_split(gpu_family, monkeypatch, architecture, types):
    src, weights = types.split()
    op = pl.Matmul(D((9, 4112), src), D((4112, 12), weights, "any"), dst=D((9, 12), "s32"))
    pd = staged(imitate(gpu_family, monkeypatch, "mma", architecture=architecture), op, impl=DOT)
    check(next(own for own in pd.variants() if own.scratchpad_size), **all_bytes(op, "src", "weights"))


def test_a_zero_point_fills_the_padding(gpu_family, monkeypatch):
    op = pl.ConvForward(
        D((2, 8, 5, 5), "u8", "any"), D((12, 8, 3, 3), "s8", "any"), dst=D((2, 12, 5, 5), "s32", "any"), padding=1
    )
    engine = imitate(gpu_family, monkeypatch, "mma", architecture="gfx1030")
    pd = staged(engine, op, pl.Attr(zero_points={"src": Q(dtype="u8")}), "cl:conv:dot_gpu")
    check(pd, **all_bytes(op, "src", "weights"), src_zero_points=[200])


@pytest.mark.parametrize(("dtype", "layout", "depth"), [("u4", "ba", 48), ("s4", "ab", 48), ("s4", "ba", 37)])
@pytest.mark.usefixtures("unoptimised")
def test_narrow_weights_are_dequantized_on_their_way(gpu_family, dtype, layout, depth):
    op = pl.Matmul(D((9, depth), "f16"), D((depth, 24), dtype, layout), dst=D((9, 24)))
    scales, zero_points = Q(3, dtype="f16", groups=(16, 1)), Q(3, dtype=dtype, groups=(8, 1))
    attr = pl.Attr(scales={"weights": scales}, zero_points={"weights": zero_points}, fpmath="f16")
    check(staged(gpu_family, op, attr))


@pytest.mark.usefixtures("unoptimised")
def test_a_stem_gets_a_fourth_channel(gpu_family):
    op = pl.ConvForward(D((2, 3, 9, 9), "f16", "any"), D((16, 3, 3, 3), "f16", "any"), strides=2, padding=1)
    pd = pl.PrimitiveDesc(gpu_family, op, impl="cl:conv:mma_gpu")
    assert pd.chosen_plan.launches[0].plan.operands[0].loader.width >= 4
    check(pd)


@pytest.mark.parametrize("feature", ["unit:f16", "unit:s8", "unit:dot"])
def test_the_self_checks_pass(gpu_family, feature):
    assert probes.probe(gpu_family.backend, feature) == ""


def test_the_self_check_catches_a_unit_that_is_not_as_recorded(gpu_family, monkeypatch):
    """A dot product has no twin to agree with its record, so a wrong record shows as it would on a GPU."""
    right = matrix_unit._dot_product

    def with_rows_reversed(kind):
        unit = right(kind)
        [(row, column)] = unit.sums
        return dataclasses.replace(unit, sums=((3 - row, column),))

    monkeypatch.setattr(matrix_unit, "_dot_product", with_rows_reversed)
    assert "is wrong in" in probes.probe(gpu_family.backend, "unit:dot")


def test_a_dot_product_that_fails_its_self_check_becomes_plain_c():
    engine = pl.Engine.from_backend(ProfileBackend(dataclasses.replace(PROFILES["h100"], fault=lambda name: "broke")))
    pd = pl.PrimitiveDesc(engine, pl.Matmul(D((64, 64), "u8"), D((64, 64), "s8"), dst=D((64, 64))))
    assert pd.impl_name == DOT and "dp4a" not in pd.sources[0]


@pytest.mark.parametrize(
    ("profile", "types", "attr", "reason"),
    [
        ("h100", "f16 s4", pl.Attr(scales={"weights": Q(3, groups=(32, 1))}), "needs fpmath f16"),
        ("h100", "f32 s8", pl.Attr(fpmath="any"), "needs f16 or bf16, or two 8-bit integers"),
        ("h100", "u8 s8", pl.Attr(zero_points={"weights": Q(2)}), "has 64 values; needs one"),
        ("mi210", "u8 u8", pl.Attr(), "needs one to be s8 without them"),
        ("mi210", "f16 f16", pl.Attr(), "take values below 6e-5 to be 0; needs fpmath f16"),
        ("apple-m2", "f16 f16", pl.Attr(), "needs one with matrix units for f16"),
    ],
)
def test_it_says_why_it_declines(profile, types, attr, reason):
    src, weights = types.split()
    op = pl.Matmul(D((64, 64), src), D((64, 64), weights), dst=D((64, 64)))
    reasons = {entry.name: entry.reason for entry in pl.dispatch(profile_engine(profile), op, attr).entries}
    assert reason in reasons[MMA]
