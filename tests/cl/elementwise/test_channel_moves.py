"""Shuffles and concats that rearrange the lanes of whole vectors on the CPU family."""

import pytest

import primlib as pl
from tests.cl.cpus import planned_for
from tests.support import check, opencl_engine

AVX2 = {"lanes": 8, "vector_registers": 16}


@pytest.mark.parametrize(
    ("kind", "data", "facts"),
    [
        (pl.ShuffleForward, pl.MemoryDesc((2, 42, 3, 5), "f32", "axb"), {}),  # the last vector overlaps
        (pl.ShuffleBackward, pl.MemoryDesc((2, 21, 5), "bf16", "aBx16b"), AVX2),  # a vector of nothing but padding
        (pl.ShuffleForward, pl.MemoryDesc((5, 14), "s8"), {}),
    ],
)
def test_shuffle(kind, data, facts):
    check(planned_for(opencl_engine("cpu"), kind(data, group_size=7), impl="cl:shuffle:lanes_cpu", **facts), misalign=1)


def test_concat_of_sources_that_start_inside_blocks():
    sources = [pl.MemoryDesc((2, channels, 3, 5), "f32", "aBx16b") for channels in (24, 1, 3, 19)]
    pd = pl.PrimitiveDesc(opencl_engine("cpu"), pl.Concat(sources, axis=1))
    assert pd.impl_name == "cl:concat:lanes_cpu"
    check(pd)
