"""The CPU's GEMM with its sizes as launch arguments."""

from dataclasses import replace

import numpy as np
import pytest

import primlib as pl
from primlib.cl.cores.gemm_cpu.blocking import CacheBlock, narrowed_for_cores
from primlib.cl.profiles import PROFILES
from primlib.planning import tuning
from tests.support import check, run

D = pl.MemoryDesc
BATCH, M, N, K = pl.Dim("batch"), pl.Dim("m"), pl.Dim("n"), pl.Dim("k", max=2100)
# Around the tile's rows, a vector, a panel, a block of K, and the bucket that stands for all sizes.
SIZES = [
    (1, 1, 1, 1),
    (2, 2, 15, 7),
    (3, 3, 16, 8),
    (1, 4, 17, 9),
    (2, 5, 63, 287),
    (1, 6, 64, 288),
    (2, 7, 65, 289),
    (1, 11, 129, 1153),
    (1, 400, 3, 300),
    (1, 13, 1100, 5),
    (1, 9, 20, 2100),
]


def linear():
    """The width avoids multiples of 24, whose tiles on AVX2 have 4 rows and so serve a handful of rows too."""
    op = pl.Matmul(D((BATCH, M, 300)), D((1, 300, 76), "f32", "any"), D((1, 1, 76)))
    return op, pl.Attr([pl.PostBinary("add", D((BATCH, M, 76))), pl.PostEltwise("relu")])


def transposed():
    op = pl.Matmul(D((BATCH, M, K), "f32", "acb"), D((BATCH, K, N), "f32", "acb"), D((1, 1, N)))
    return op, pl.Attr([pl.PostBinary("add", D((BATCH, 1, N))), pl.PostSum()])


def integers():
    op = pl.Matmul(D((BATCH, M, K), "u8"), D((BATCH, K, N), "s8"), dst=D((BATCH, M, N), "s32"))
    return op, pl.Attr(zero_points={"src": pl.Quant()})


def long_sums():
    return pl.Matmul(D((M, K), "bf16"), D((K, 20)), dst=D((M, 20), "f32", "ba")), pl.Attr()


def sized(engine, problem, sizes, **options):
    op, attr = problem()
    sizes = dict(zip(("batch", "m", "n", "k"), sizes))
    operands = {name: desc.at(sizes) for name, desc in attr.operands.items()}
    return pl.PrimitiveDesc(engine, op.at(sizes), attr.with_operands(operands), **options)


@pytest.mark.parametrize("problem, sources", [(linear, 3), (transposed, 1), (integers, 1), (long_sums, 1)])
def test_few_sources_serve_every_size(cpu_family, problem, sources):
    """A linear layer has a source for one row, another for a handful, and a third for all the rest."""
    found = set()
    for sizes in SIZES:
        pd = sized(cpu_family, problem, sizes, impl="cl:matmul:panel_cpu")
        check(pd)
        found.add(pd.sources)
    assert len(found) == sources


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_each_row_is_stored_once_however_the_tiles_are_evened_out(cpu_family, dtype):
    """The sums are short, so the stores are unrolled. A of f16 is packed."""
    op = pl.Matmul(D((M, 24), dtype), D((24, 128), "f32", "any"), dst=D((M, 128)))
    for rows in range(5, 33):
        check(pl.PrimitiveDesc(cpu_family, op.at({"m": rows}), pl.Attr([pl.PostSum()])))


def test_few_rows_leave_each_panel_to_one_core():
    block = CacheBlock(kc=256, panels=2, tiles=64)
    device = replace(PROFILES["mi210"], compute_units=2)
    assert [narrowed_for_cores(device, block, panels).panels for panels in (6, 8, 501)] == [1, 2, 2]


def test_empty_dims(cpu_family):
    for sizes in (0, 2, 3, 4), (2, 2, 3, 0):
        check(sized(cpu_family, transposed, sizes))


def test_rows_that_follow_one_another_cost_no_division(cpu_family):
    [launch] = sized(cpu_family, linear, (3, 20, 0, 0)).chosen_plan.launches
    assert str(launch.plan.contraction.a.offset) == "m * 300 + k"


def test_the_exact_kernel_gives_the_same_bits(cpu_family):
    varying = sized(cpu_family, linear, (3, 20, 0, 0))
    operands = {name: desc.fixed() for name, desc in varying.attr.operands.items()}
    exact = pl.PrimitiveDesc(cpu_family, varying.op.fixed(), varying.attr.with_operands(operands))
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=desc.dims) for name, desc in exact.descs.items() if name != "dst"}
    np.testing.assert_array_equal(run(varying, **arrays)["dst"], run(exact, **arrays)["dst"])


def test_the_name_of_the_first_release_still_chooses_it(cpu_family, tmp_path, monkeypatch):
    pd = sized(cpu_family, transposed, (2, 3, 4, 5), impl="cl:matmul:runtime_cpu")
    assert pd.impl_name == "cl:matmul:panel_cpu"
    monkeypatch.setenv("PRIMLIB_TUNING_FILE", str(tmp_path / "tuning.json"))
    tuning.store(cpu_family.backend.device, pd.op, pd.attr, {"impl": "cl:matmul:runtime_cpu", "plan": pd.plan.label})
    assert "runtime_cpu" in (tmp_path / "tuning.json").read_text()
    assert pl.PrimitiveDesc(cpu_family, pd.op, pd.attr).plan.origin == "tuned"
