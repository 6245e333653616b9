"""Scatters with so many terms that a GPU sorts them. Their order shows in which update wins, and in the sums' bits."""

import numpy as np
import pytest

import primlib as pl
from tests.support import check, opencl_engine, run

D = pl.MemoryDesc


def sorts(pd):
    return any("sorting" in launch.template for launch in pd.chosen_plan.launches)


@pytest.mark.parametrize("rows", [200, 70000], ids=["one pass", "three passes"])
def test_the_last_update_wins_in_each_line(rows):
    op = pl.Scatter(D((3, pl.Dim("rows"), 2), "s64"), D((3, 700, 2), "s64", "cab"), axis=1).at({"rows": rows})
    pd = pl.PrimitiveDesc(opencl_engine("gpu"), op)
    assert sorts(pd)
    rng = np.random.default_rng(0)
    choices = [*rng.integers(rows, size=100), 0, rows - 1, rows, -1, 2**32 + 1, -(2**63)]
    check(pd, indices=rng.choice(choices, (3, 700, 2)), updates=np.arange(4200).reshape(3, 700, 2))


def test_an_embedding_s_gradient_is_summed_in_the_order_of_its_indices(opencl):
    pd = pl.PrimitiveDesc(opencl, pl.GatherBackward(D((300, 12), "f16"), D((900, 1), "s32"), D((900, 12))))
    assert sorts(pd) == (opencl.backend.device.family == "gpu")
    rng = np.random.default_rng(0)
    indices = rng.integers(10, size=900) * 33
    diff_dst = rng.choice([1, 2**25, -(2**25)], (900, 12)).astype("f4") / 2**16
    expected = np.zeros((300, 12), "f4")
    np.add.at(expected, indices, diff_dst)
    got = run(pd, indices=indices[:, None], diff_dst=diff_dst)["diff_src"]
    np.testing.assert_array_equal(got, expected.astype("f2"))


def test_the_function_adds_rows():
    got = pl.functional.scatter(np.ones((3, 2)), [2, 2, 9], np.eye(3, 2), algorithm="sum", engine=pl.Engine("cpu"))
    assert got.tolist() == [[1, 1], [1, 1], [2, 2]]
