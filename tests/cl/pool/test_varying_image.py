"""Pooling whose length or image size is a launch argument."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check

D = pl.MemoryDesc
BATCH, HEIGHT, WIDTH = pl.Dim("batch"), pl.Dim("height"), pl.Dim("width", max=2100)
# Around a tile and a vector, with every remainder of the strides, and past the bucket.
SIZES = [(1, 1, 1), (2, 2, 2), (1, 3, 5), (3, 4, 31), (1, 5, 32), (2, 1, 33), (1, 2, 66), (1, 7, 67), (1, 2, 2100)]
PROBLEMS = {
    "channels last": pl.PoolForward(
        D((BATCH, 20, HEIGHT, WIDTH), "f32", "nhwc"), algorithm="max", kernel=3, strides=2, padding=1
    ),
    "planes, with winners": pl.PoolForward(
        D((BATCH, 3, HEIGHT, WIDTH)), algorithm="max", kernel=(2, 3), padding=((1, 0), 1), training=True
    ),
    "a signal": pl.PoolForward(
        D((2, 3, WIDTH), "bf16"), algorithm="avg_exclude_padding", kernel=2, strides=2, padding=((0, 1),)
    ),
}


def sized(engine, op, sizes, attr=None):
    return pl.PrimitiveDesc(engine, op.at(dict(zip(("batch", "height", "width"), sizes))), attr)


@pytest.mark.parametrize("name", PROBLEMS)
def test_one_source_serves_every_size(opencl, name):
    found = set()
    for sizes in SIZES:
        pd = sized(opencl, PROBLEMS[name], sizes)
        assert not pd.is_generic
        check(pd)
        found.add(pd.sources)
    assert len(found) == 1


def test_nan_and_empty_sizes(opencl):
    op = PROBLEMS["channels last"]
    src = np.zeros((2, 20, 9, 9))
    src[1, 3, 4, 4] = src[0, 19, 8, 0] = np.nan
    assert np.isnan(check(sized(opencl, op, (2, 9, 9)), src=src)["dst"]).sum() == 2
    for sizes in (0, 3, 3), (1, 3, 0):
        check(sized(opencl, op, sizes))
