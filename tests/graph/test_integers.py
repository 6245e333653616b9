"""Arithmetic on s32 is exact, or refused."""

import numpy as np
import pytest

import primlib as pl
from primlib import graph
from tests.graph.programs import CPU, compute

BIG = 2**24 + 1
X = np.int32([BIG, BIG - 1, -BIG, 2**30 + 1])


def test_exact_on_a_device_with_f64(cpu_family):
    def mixed(x):
        return graph.concat([graph.relu(x) - BIG, graph.equal(x, BIG), x > 5, graph.where(x > 5, BIG, 0)])

    want = np.concatenate([np.maximum(X, 0) - BIG, X == BIG, X > 5, np.where(X > 5, BIG, 0)], dtype="i4")
    for engine in CPU, cpu_family:
        np.testing.assert_array_equal(compute(mixed, X, engine=engine), want, strict=True)


@pytest.mark.parametrize(
    "function, x",
    [
        (lambda x: x * x, [4097]),
        (lambda x: x - x[::-1], [BIG, BIG - 1]),
        (lambda x: x > x[::-1], [BIG, BIG - 1]),
        (lambda x: x.max(), [BIG, 0]),
        (lambda x: x.sum(), [BIG - 2, 2, 2 - BIG]),
    ],
)
def test_refused_without_f64_only_when_large(function, x, monkeypatch):
    monkeypatch.setattr(pl.Engine, "has_f64", False)
    small = np.int32(x) // 4
    np.testing.assert_array_equal(compute(function, small), function(small))
    assert compute(lambda x: x[::-1] > 5, X).tolist() == [1, 0, 1, 1]
    with pytest.raises(pl.Unimplemented, match=r"integers come to \d+; without f64, .* only below 2\^24"):
        compute(function, np.int32(x))
