"""Backward data and deconvolution through columns, which strides with many phases take."""

import pytest

import primlib as pl
from tests.support import check, opencl_engine

AFTER = pl.Attr([pl.PostSum(), pl.PostEltwise("relu")])


def deconv(src, weights, layout, dtypes=("f32", "f32", "f32"), **window):
    src_type, weights_type, dst_type = dtypes
    dims = pl.DeconvForward(pl.MemoryDesc(src), pl.MemoryDesc(weights), **window).dst.dims
    dst = pl.MemoryDesc(dims, dst_type, layout)
    factors = pl.MemoryDesc(src, src_type, layout), pl.MemoryDesc(weights, weights_type, "any")
    return pl.DeconvForward(*factors, bias=pl.MemoryDesc(dst.dims[1:2]), dst=dst, **window)


OVERLAPPING = deconv((2, 3, 4, 5), (21, 3, 7, 11), "axb", strides=5, padding=(1, 3))
PATCHES = deconv((2, 5, 3, 2), (2, 5, 2, 16), "abx", strides=(2, 16))
INTEGERS = deconv((1, 6, 3, 3), (2, 4, 3, 6, 5), "axb", ("u8", "s8", "s32"), strides=5)
CPU_CASES = {
    "overlapping": (OVERLAPPING, AFTER),
    "patches": (PATCHES, AFTER),
    "integers in groups": (INTEGERS, None),
    "several chunks": (deconv((1, 3, 230), (2, 3, 41), "abx", strides=19, padding=7), None),
    "gaps": (
        deconv((1, 2, 2, 3, 3), (3, 2, 3, 3, 3), "abx", ("f64",) * 3, strides=(3, 4, 5), dilation=(2, 1, 3)),
        None,
    ),
}


@pytest.mark.parametrize("name", CPU_CASES)
def test_cpu_family(name):
    pd = pl.PrimitiveDesc(opencl_engine("cpu"), *CPU_CASES[name])
    assert pd.impl_name == "cl:deconv:conv:columns_cpu"
    check(pd)


@pytest.mark.parametrize("op", [OVERLAPPING, PATCHES], ids=["overlapping", "patches"])
def test_gpu_family(op):
    pd = pl.PrimitiveDesc(opencl_engine("gpu"), op, AFTER)
    assert pd.impl_name == "cl:deconv:conv:columns_gpu"
    check(pd)


@pytest.mark.parametrize("family", ["cpu", "gpu"])
def test_windows_that_tile_the_image_need_no_columns(family):
    assert pl.PrimitiveDesc(opencl_engine(family), PATCHES).chosen_plan.scratch == 0


def test_a_large_image_with_few_channels_takes_columns_for_few_phases():
    pd = pl.PrimitiveDesc(opencl_engine("cpu"), deconv((1, 4, 3000), (3, 4, 6), "abx", strides=4, padding=1))
    assert pd.impl_name == "cl:deconv:conv:columns_cpu"
    check(pd)
