"""Attention on matrix units. A CPU device runs the portable form of each instruction."""

import numpy as np
import pytest

import primlib as pl
from primlib.cl.profiles import PROFILES, profile_engine
from tests.cl.attention.problems import attention, check_split_keys_with_special_values
from tests.cl.plans import variants
from tests.support import check, run

M = pl.MemoryDesc
IMPL = "cl:attention:mma_gpu"


@pytest.mark.parametrize(
    "op",
    [
        attention("f16", (2, 4, 37, 24), (1, 2, 75, 24), 20, M((1, 4, 37, 75), "u8"), causal="bottom_right"),
        attention("bf16", (21, 5), (40, 5), 7, layout="ba", causal=True, scale=-0.25),
    ],
    ids=["grouped heads with a mask", "transposed with odd sizes"],
)
@pytest.mark.usefixtures("unoptimised")
def test_it_is_as_exact_as_f32(gpu_family, op):
    check(pl.PrimitiveDesc(gpu_family, op, impl=IMPL), atol=4e-5)


@pytest.mark.usefixtures("unoptimised")
def test_a_tile_with_two_fragments_in_each_warp(gpu_family):
    op = attention("f16", (1, 150, 16), (1, 70, 16), 16)
    plans = variants(gpu_family, op, pl.Attr(), impl=IMPL)
    check(next(pd for pd in plans if pd.plan.label.endswith("/32")), atol=4e-5)


def test_split_keys_with_hidden_rows_and_special_values(gpu_family):
    op = attention("f16", (4, 8), (300, 8), 8, M((4, 300)))
    pd = pl.PrimitiveDesc(gpu_family, op, impl=IMPL)
    check_split_keys_with_special_values(pd)


@pytest.mark.usefixtures("unoptimised")
def test_only_fpmath_allows_the_weights_to_be_rounded(gpu_family):
    op = attention("f16", (4, 8), (20, 8), 8)
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=op.descs[name].dims).astype("f2") for name in ("query", "key", "value")}
    expected = run(pl.PrimitiveDesc(pl.Engine("cpu"), op), **arrays)["dst"]

    def error(fpmath):
        pd = pl.PrimitiveDesc(gpu_family, op, pl.Attr(fpmath=fpmath), impl=IMPL)
        return abs(run(pd, **arrays)["dst"] - expected).max()

    assert error("strict") < 1e-6 < error("f16") < 2.0**-11 * abs(arrays["value"]).max()


def test_one_query_over_many_keys_gives_every_compute_unit_work():
    op = pl.Attention(M((1, 32, 1, 128), "f16"), M((1, 8, 8192, 128), "f16"), M((1, 8, 8192, 128), "f16"))
    pd = pl.PrimitiveDesc(profile_engine("h100"), op)
    assert pd.impl_name == IMPL
    assert pd.chosen_plan.launches[0].grid[0] >= PROFILES["h100"].compute_units


@pytest.mark.parametrize(
    ("op", "reason"),
    [
        (attention("f32", (4, 8), (4, 8), 8), "query is f32; needs f16 or bf16"),
        (pl.Attention(M((4, 8), "f16"), M((4, 8), "bf16"), M((4, 8), "f16")), "key is bf16; needs f16"),
        (attention("f16", (4, 8), (4, 8), 1024), "keys have 8 elements and values 1024; no tile of them fits"),
    ],
)
def test_it_says_why_it_declines(op, reason):
    reasons = {entry.name: entry.reason for entry in pl.dispatch(profile_engine("h100"), op).entries}
    assert reasons[IMPL] == reason
