"""Both users of the register tile, on every vector width. PoCL runs any width, whatever its own."""

import copy
import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import primlib as pl
from primlib import MemoryDesc as Desc
from tests.cl.test_oclgrind import simulate
from tests.strategies import convs, matmuls, with_attrs
from tests.support import check

CONV, MATMUL = "cl:conv:direct_cpu", "cl:matmul:panel_cpu"
REGISTERS = {4: 32, 8: 16, 16: 32}
FLOATS = ("f32", "f32", "bf16", "f16")
RESIDUAL = pl.Attr([pl.PostSum(), pl.PostEltwise("relu")])
widths = st.sampled_from([8, 16, 4])


def with_lanes(engine, lanes, compute_units=3):
    backend = copy.copy(engine.backend)
    backend.device = dataclasses.replace(
        backend.device, lanes=lanes, vector_registers=REGISTERS[lanes], compute_units=compute_units
    )
    return pl.Engine._on(backend)


def product_of(pd):
    return pd._plan.launches[-1].plan


def matmul(m, k, n, src=None, weights=None, dst=None, batch=()):
    dims = (*batch, m, k), (*batch, k, n), (*batch, m, n)
    src, weights, dst = (Desc(size, layout=layout) for size, layout in zip(dims, (src, weights, dst)))
    return pl.Matmul(src, weights, Desc((*[1] * len(batch), 1, n)), dst)


def conv(src, weights, layout="any", **window):
    return pl.ConvForward(Desc(src, layout=layout), Desc(weights, layout=layout), **window)


@settings(max_examples=20)
@given(with_attrs(convs(["forward"], channels=(3, 1, 2, 8, 17, 32, 70), dtypes=FLOATS)), widths)
def test_any_convolution(cpu_family, problem, lanes):
    check(pl.PrimitiveDesc(with_lanes(cpu_family, lanes), *problem, impl=CONV), misalign=1)


@settings(max_examples=10)
@given(with_attrs(convs(["forward"], groups=(19, 2, 32), channels=(1,), dtypes=FLOATS)), widths)
def test_any_depthwise_convolution(cpu_family, problem, lanes):
    pd = pl.PrimitiveDesc(with_lanes(cpu_family, lanes), *problem, impl=CONV)
    assert pd._plan.label == "depthwise"
    check(pd, misalign=1)


@pytest.mark.parametrize(
    "op",
    [
        conv((2, 3, 5, 43), (3, 1, 3, 3), None, padding=1, groups=3),  # vectors inside a row, and at both its ends
        conv((2, 9, 5, 6), (18, 1, 3, 3), padding=1, groups=9),  # two outputs for each input
        conv((1, 2, 1), (2, 1, 1), groups=2),
        conv((1, 9, 7), (9, 2, 1, 7), None, padding=3),
    ],
)
def test_depthwise_convolution(cpu_family, op):
    pd = pl.PrimitiveDesc(cpu_family, op, RESIDUAL)
    assert pd._plan.label == "depthwise"
    check(pd)


@settings(max_examples=14)
@given(with_attrs(matmuls(max_size=150, max_depth=500, dtypes=FLOATS)), widths)
def test_any_matmul(cpu_family, problem, lanes):
    check(pl.PrimitiveDesc(with_lanes(cpu_family, lanes), *problem, impl=MATMUL), misalign=1)


@pytest.mark.parametrize(
    ("lanes", "src", "weights", "in_place"),
    [
        (8, "ab", "any", (True, True)),
        (8, "ba", "ab", (False, False)),
        (16, "ab", "ba", (True, False)),
        (16, "ba", "any", (False, True)),
        (4, "ab", "ab", (True, False)),
    ],
)
def test_matmul_with_a_tail_at_every_level(cpu_family, lanes, src, weights, in_place):
    pd = pl.PrimitiveDesc(with_lanes(cpu_family, lanes), matmul(811, 1031, 301, src, weights), RESIDUAL)
    product = product_of(pd)
    assert pd.impl_name == MATMUL
    assert (product.left_in_place, product.right_in_place) == in_place
    assert product.terms % product.block.terms and min(pd._plan.launches[-1].grid[:2]) > 1
    check(pd)


@pytest.mark.parametrize(
    ("lanes", "op"),
    [
        (8, conv((2, 100, 9, 8), (150, 100, 5, 1), padding=(2, 0))),  # the last chunk has fewer taps
        (8, conv((2, 100, 9, 8), (150, 100, 5, 1), None, padding=(2, 0))),
        (16, conv((1, 801, 5, 5), (130, 801, 2, 2), padding=1)),  # a tap takes several chunks
        (4, conv((1, 801, 5, 5), (130, 801, 2, 2), strides=2)),
        (8, conv((1, 3, 700), (130, 3, 601), padding=20)),  # a row of taps takes several chunks
        (8, conv((2, 128, 6, 6), (260, 64, 3, 3), padding=1, groups=2)),
        (8, conv((2, 128, 6, 6), (2, 130, 64, 3, 3), padding=1)),
    ],
)
def test_convolution_over_several_chunks(cpu_family, lanes, op):
    pd = pl.PrimitiveDesc(with_lanes(cpu_family, lanes), op, RESIDUAL)
    assert pd.impl_name == CONV
    assert product_of(pd).block.tiles
    check(pd)


@pytest.mark.parametrize("op", [pl.Matmul(Desc((7, 8)), Desc((8, 10), strides=(16, 1))), matmul(7, 1, 10, batch=(8,))])
def test_a_partial_panel_that_would_pass_the_end_is_not_read_in_place(cpu_family, op):
    pd = pl.PrimitiveDesc(with_lanes(cpu_family, 8), op)
    assert not product_of(pd).right_in_place
    check(pd)


def test_nan_and_infinity_stay_in_their_row_and_column(cpu_family):
    src, weights = np.ones((13, 9)), np.ones((9, 21))
    src[12, 8], weights[0, 20] = np.nan, np.inf
    dst = check(pl.PrimitiveDesc(cpu_family, matmul(13, 9, 21), impl=MATMUL), src=src, weights=weights)["dst"]
    assert np.isfinite(dst[:12, :20]).all() and np.isnan(dst[12]).all() and np.isposinf(dst[:12, 20]).all()


@pytest.mark.parametrize(
    "problem",
    [lambda size: matmul(100 * size, 50, 70), lambda size: conv((size, 20, 9, 9), (30, 20, 3, 3), padding=1)],
)
def test_the_outermost_extent_is_not_in_the_source(cpu_family, problem):
    assert len({pl.Primitive(pl.PrimitiveDesc(cpu_family, problem(size))).source for size in (2, 3, 50)}) == 1


@pytest.mark.parametrize("lanes", REGISTERS)
def test_packed_weights_serve_any_number_of_rows(cpu_family, lanes):
    engine = with_lanes(cpu_family, lanes)
    pds = [pl.PrimitiveDesc(engine, matmul(rows, 50, 70, weights="any")) for rows in (1, 7, 5000)]
    assert len({pd.descs["weights"] for pd in pds}) == 1
    assert all(product_of(pd).right_in_place for pd in pds)


def test_the_gpu_family_declines(gpu_family):
    for op, name in (matmul(9, 9, 9), MATMUL), (conv((1, 4, 9), (4, 4, 3)), CONV):
        with pytest.raises(pl.Unimplemented, match="gpu kernel family; needs cpu"):
            pl.PrimitiveDesc(gpu_family, op, impl=name)


def test_chunks_and_packing_are_clean_in_the_simulator():
    done = simulate(
        "cpu",
        "--matmul --wtag=any 7x300:300x131 --stag=ba --wtag=ba 2x300:300x131",
        "--conv --stag=axb mb1ic100iw3oc130kw3pw1 --stag=abx --wtag=abx mb1ic30ih3oc9kh3ph1",
    )
    assert done.stderr[:3000] == ""
    assert done.stdout.split()[1::2] == [MATMUL, MATMUL, CONV, CONV]
