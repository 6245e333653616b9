"""Attention on each vendor's matrix unit, through the units' portable twins."""

import pytest

import primlib as pl
from primlib.cl.profiles import PROFILES, profile_engine
from tests.cl.attention.problems import attention, check_split_keys_with_special_values
from tests.cl.gemm_gpu.units import imitate
from tests.support import check

D = pl.MemoryDesc
IMPL = "cl:attention:staged_gpu"


GROUPED = attention("f16", (2, 4, 37, 24), (1, 2, 75, 24), 40, D((1, 4, 37, 75), "u8"), causal="bottom_right")
TRANSPOSED = attention("bf16", (21, 5), (40, 5), 7, layout="ba", causal=True, scale=-0.25)


@pytest.mark.parametrize(("unit", "op"), [("mfma", GROUPED), ("wmma", TRANSPOSED), ("dpas8", GROUPED)])
@pytest.mark.usefixtures("unoptimised")
def test_it_is_as_exact_as_f32(gpu_family, monkeypatch, unit, op):
    check(pl.PrimitiveDesc(imitate(gpu_family, monkeypatch, unit), op, impl=IMPL), atol=4e-5)


@pytest.mark.parametrize(("unit", "dtype"), [("dpas16", "f16"), ("mma", "f32")])
def test_split_keys_with_hidden_rows_and_special_values(gpu_family, monkeypatch, unit, dtype):
    op = attention(dtype, (4, 8), (300, 8), 8, D((4, 300)))
    pd = pl.PrimitiveDesc(imitate(gpu_family, monkeypatch, unit, compute_units=8), op, impl=IMPL)
    check_split_keys_with_special_values(pd)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("profile", ["h100", "mi210", "rx7900"])
def test_one_query_over_many_keys_gives_every_compute_unit_work(profile, dtype):
    op = pl.Attention(D((1, 32, 1, 128), dtype), D((1, 8, 8192, 128), dtype), D((1, 8, 8192, 128), dtype))
    pd = pl.PrimitiveDesc(profile_engine(profile), op)
    assert pd.chosen_plan.launches[0].grid[0] >= PROFILES[profile].compute_units
