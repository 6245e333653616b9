"""Pooling in f64 on the CPU family. The values have more digits than an f32 holds, so any step in floats would show."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check, opencl_engine

WINDOW = {"kernel": 3, "strides": 2, "padding": 1}


def values(desc):
    return 1 + 1e-9 * np.random.default_rng(0).normal(size=desc.dims)


@pytest.mark.parametrize(
    ("algorithm", "layout", "window"),
    [("max", "axb", WINDOW), ("avg_exclude_padding", "abx", WINDOW), ("max", "abx", {"kernel": (5, 19)})],
)
def test_both_directions(algorithm, layout, window):
    op = pl.PoolForward(pl.MemoryDesc((2, 11, 5, 19), "f64", layout), algorithm=algorithm, training=True, **window)
    forward = pl.PrimitiveDesc(opencl_engine("cpu"), op)
    backward = forward.backward("data")
    assert forward.impl_name == backward.impl_name == "cl:pool:vector_cpu"
    src = values(op.src)
    src[1, 3, 2, 7] = np.nan
    outputs = check(forward, src=src, rtol=1e-14)
    del outputs["dst"]
    check(backward, diff_dst=values(op.dst), rtol=1e-14, **outputs)
