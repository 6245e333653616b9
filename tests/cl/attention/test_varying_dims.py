"""Attention whose batch and lengths are launch arguments."""

from dataclasses import replace

import numpy as np
import pytest

import primlib as pl
from primlib.cl.codegen.render import render
from primlib.cl.profiles import profile_engine
from tests.support import check, run

D = pl.MemoryDesc
BATCH, QUERIES, KEYS = pl.Dim("batch"), pl.Dim("queries"), pl.Dim("keys", max=300)


def encoder(dtype="f32"):
    """Views of one tensor that holds each token's queries, keys and values, with a mask over the keys."""
    view = D((BATCH, 2, KEYS, 16), dtype, strides=(KEYS * 96, 16, 96, 1))
    return pl.Attention(view, view, view, D((BATCH, 1, 1, KEYS)), D((BATCH, 2, KEYS, 16), "f32", "acbd"))


def decoder(dtype="f32"):
    """Shared keys, transposed keys, values and output, a whole mask, and rows that fill no vector."""
    query, key = D((BATCH, 4, QUERIES, 13), dtype), D((1, 2, KEYS, 13), dtype, "abdc")
    mask, dst = D((BATCH, 1, QUERIES, KEYS), "u8"), D((BATCH, 4, QUERIES, 11), "f32", "abdc")
    return pl.Attention(query, key, D((1, 2, KEYS, 11), dtype, "abdc"), mask, dst, causal="bottom_right")


def sized(op, batch, queries, keys):
    return op.at({"batch": batch, "queries": queries, "keys": keys})


def fresh_sources(pd):
    """The sources as their templates give them now, whatever was rendered for an earlier size."""
    return tuple(render(replace(launch, source_key=None), False) for launch in pd.chosen_plan.launches)


EDGES = [3, 7, 8, 9, 15, 16, 17, 32, 33, 48, 49, 63, 64, 65, 131, 132, 133, 265, 300]


@pytest.mark.parametrize("problem", [encoder, decoder])
def test_one_cpu_kernel_serves_every_size(cpu_family, problem):
    found = set()
    for number, (queries, keys) in enumerate([*zip(EDGES, reversed(EDGES)), (600, 5)]):
        pd = pl.PrimitiveDesc(cpu_family, sized(problem(), 1 + number % 3, queries, keys))
        assert pd.impl_name == "cl:attention:panel_cpu"
        check(pd, atol=4e-5)
        found.add(fresh_sources(pd))
    assert len(found) == 1


def test_the_smallest_sizes(cpu_family):
    for sizes in (0, 5, 5), (2, 0, 0), (1, 4, 0), (1, 1, 1), (2, 2, 2), (2, 5, 1), (3, 1, 40):
        check(pl.PrimitiveDesc(cpu_family, sized(decoder(), *sizes)), atol=4e-5)


def test_an_unnamed_dim_of_the_mask_may_broadcast(cpu_family):
    op = pl.Attention(D((2, 5, 4)), D((2, 9, 4)), D((2, 9, 1)), D((1, 5, 1)))
    check(pl.PrimitiveDesc(cpu_family, op.with_varying({name: range(3) for name in op.descs})), atol=4e-5)


def test_the_exact_kernel_gives_the_same_bits(cpu_family):
    op = sized(encoder(), 2, 150, 150)
    varying, exact = pl.PrimitiveDesc(cpu_family, op), pl.PrimitiveDesc(cpu_family, op.fixed())
    rng = np.random.default_rng(0)
    arrays = {name: rng.normal(size=desc.dims) for name, desc in exact.descs.items() if name != "dst"}
    np.testing.assert_array_equal(run(varying, **arrays)["dst"], run(exact, **arrays)["dst"])


@pytest.mark.parametrize("impl, dtype", [("tiled_gpu", "f32"), ("mma_gpu", "f16"), ("staged_gpu", "f16")])
@pytest.mark.usefixtures("unoptimised")
def test_a_gpu_kernel_takes_the_sizes(gpu_family, impl, dtype):
    found = set()
    for sizes in (1, 63, 65), (2, 64, 1), (3, 65, 64), (1, 130, 129):
        pd = pl.PrimitiveDesc(gpu_family, sized(decoder(dtype), *sizes), impl=f"cl:attention:{impl}")
        check(pd, atol=4e-5)
        found.add(fresh_sources(pd))
    assert len(found) == 1


@pytest.mark.parametrize("dtype, most", [("f32", 6), ("f16", 8)])
def test_a_large_gpu_needs_few_sources(dtype, most):
    engine = profile_engine("h100")
    sizes = [(batch, length, length) for batch in (1, 5, 16) for length in (1, 2, 5, 9, 17, 33, 70, 130, 300)]
    assert len({pl.PrimitiveDesc(engine, sized(encoder(dtype), *own)).sources for own in sizes}) <= most
