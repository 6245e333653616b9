import numpy as np
import pytest

import primlib as pl
from tests.cl.cpus import imbalance, planned_for
from tests.cl.elementwise.test_transpose_gpu import reorder
from tests.cl.plans import variants
from tests.support import check

IMPL = "cl:reorder:transpose_cpu"


def test_every_plan(cpu_family):
    found = variants(cpu_family, reorder((2, 35, 11, 27), "abx", "axb"), impl=IMPL)
    assert len(found) == 2
    for pd in found:
        check(pd)


@pytest.mark.parametrize(
    "op",
    [
        reorder((67, 85), "ba", "ab", ("f64", "f64")),
        reorder((2, 3, 9, 8), "axb", "abx", ("u8", "f32")),
        reorder((2, 20, 5, 4), "abx", "aBx16b", ("f32", "bf16")),
        reorder((2, 19, 5, 8), "aBx8b", "abx", ("f16", "f16")),  # padding starts inside a tile
        reorder((10, 9, 3, 3), "abx", "ABx4b8a"),
    ],
    ids=str,
)
def test_layouts_and_types(cpu_family, op):
    check(pl.PrimitiveDesc(cpu_family, op, impl=IMPL))


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("block", [2, 3, 4, 12, 24, 28])
def test_a_copy_into_padded_blocks_stays_inside_dst(cpu_family, block):
    check(pl.PrimitiveDesc(cpu_family, reorder((2, 29, 5, 4), "abx", f"aBx{block}b"), impl=IMPL))


@pytest.mark.usefixtures("unoptimised")
def test_a_tile_that_starts_in_padding_and_runs_on_into_elements(cpu_family):
    op = reorder((4, 16, 3, 2), "bacd", "AdCb3a3c", ("f32", "f16"))
    check(pl.PrimitiveDesc(cpu_family, op, impl=IMPL))


def test_a_copy_keeps_every_bit(cpu_family):
    op = reorder((5, 6), "ab", "ba", ("s32", "s32"))
    check(pl.PrimitiveDesc(cpu_family, op, impl=IMPL), src=2**30 + np.arange(30).reshape(5, 6))


def test_quantization_and_post_ops(opencl):
    shifts = {"src": pl.Quant(), "dst": pl.Quant()}
    attr = pl.Attr([pl.PostEltwise("abs")], scales={"src": pl.Quant(mask=2)}, zero_points=shifts)
    pd = pl.PrimitiveDesc(opencl, reorder((2, 8, 12), "abx", "axb", ("s8", "u8")), attr)
    assert "transpose" in pd.impl_name
    check(pd, src_scales=np.arange(8) * 8.5)


@pytest.mark.parametrize("misalign", [0, 1])
def test_streaming_stores(cpu_family, misalign):
    pd = planned_for(cpu_family, reorder((2, 32, 9), "abx", "axb"), impl=IMPL, cache=1)
    assert "_stream" in pl.Primitive(pd).source
    check(pd, misalign=misalign)


@pytest.mark.parametrize("units", [2, 16, 64])
@pytest.mark.parametrize("layouts", [("abx", "axb"), ("axb", "abx"), ("abx", "aBx8b")])
def test_work_is_balanced(cpu_family, layouts, units):
    assert imbalance(cpu_family, reorder((8, 64, 56, 56), *layouts), impl=IMPL, units=units) <= 1.15
