"""The backward passes, and layouts. The tests of the GEMM core cover the rest of the forward pass."""

import dataclasses

import pytest
from hypothesis import given, settings

import primlib as pl
from primlib.cl.cores.gemm_cpu.packing import APacking
from tests.cl.gemm_cpu.devices import conv, gemm_of, planned, templates, widths
from tests.strategies import convs
from tests.support import check


def backward(engine, kind, op, lanes=8):
    op = dataclasses.replace(op, bias=pl.MemoryDesc(op.dst.dims[1:2]), training=True)
    return planned(engine, planned(engine, op, lanes=lanes).backward(kind).op, lanes=lanes)


@settings(max_examples=8)
@given(convs(["weights", "data"], ranks=(2, 1), channels=(3, 2, 8, 17, 32), dtypes=("f32", "f32", "f16")), widths)
def test_any_backward_pass(cpu_family, op, lanes):
    pd = pl.PrimitiveDesc(cpu_family, op)
    # Where no tap reaches any input, there is nothing to multiply.
    check(pd if pd.impl_name.endswith(":ref") else planned(cpu_family, op, lanes=lanes), misalign=1)


@pytest.mark.parametrize(
    ("op", "a_packing", "kernels"),
    [
        (
            conv((16, 1, 32, 32), (6, 1, 5, 5)),
            APacking.IN_PLACE,
            ["gemm", "direct_vector", "direct_vector", "direct_vector"],
        ),
        (
            conv((3, 100, 9, 9), (150, 100, 3, 3), padding=1),
            APacking.SQUARES,
            ["padded_cpu", "gemm", "direct_vector", "direct_vector"],
        ),
        (conv((3, 20, 7, 7), (70, 20, 1, 1), None), APacking.IN_PLACE, ["gemm", "direct_vector", "direct_vector"]),
    ],
)
def test_backward_weights(cpu_family, op, a_packing, kernels):
    pd = backward(cpu_family, "weights", op)
    assert (gemm_of(pd).a_packing, templates(pd)) == (a_packing, kernels)
    check(pd)


@pytest.mark.parametrize(
    ("op", "kernels"),
    [
        (conv((2, 40, 9, 9), (150, 40, 3, 3), padding=1, strides=(2, 1)), ["padded_cpu", "gemm", "gemm"]),
        (conv((1, 20, 8, 7), (33, 20, 1, 1), strides=2), ["unreached", "gemm"]),
    ],
)
def test_strided_backward_data(cpu_family, op, kernels):
    pd = backward(cpu_family, "data", op, lanes=16)
    assert templates(pd) == kernels
    check(pd)


def test_one_image_whose_channels_are_one_block(cpu_family):
    op = pl.ConvForward(pl.MemoryDesc((1, 8, 9, 9), "f32", "aBcd8b"), pl.MemoryDesc((8, 8, 1, 1), "f32", "any"))
    check(pl.PrimitiveDesc(cpu_family, op, impl="cl:conv:direct_cpu"))


def test_scales_along_a_padded_axis_of_one_pixel(cpu_family):
    op, attr = conv((2, 4, 1, 8), (8, 4, 3, 3), padding=1), pl.Attr(scales={"src": pl.Quant(mask=4)})
    check(pl.PrimitiveDesc(cpu_family, op, attr, impl="cl:conv:direct_cpu"))
