"""Arithmetic on s32 and s64 is exact, or refused."""

import numpy as np
import pytest

import primlib as pl
from primlib import expr, graph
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
def test_exact_without_f64(function, x, monkeypatch):
    monkeypatch.setattr(pl.Engine, "has_f64", False)
    np.testing.assert_array_equal(compute(function, np.int32(x)), function(np.int32(x)))


def test_a_formula_with_fractions_is_refused_without_f64_only_when_large(monkeypatch):
    def third(x):
        return graph.elementwise(lambda x: expr.floor(x / 3), x)

    assert compute(third, np.int32([2**30 + 1])) == (2**30 + 1) // 3
    monkeypatch.setattr(pl.Engine, "has_f64", False)
    assert compute(third, np.int32([100])) == 33
    with pytest.raises(pl.Unimplemented, match=r"integers come to \d+; without f64, .* only below 2\^24"):
        compute(third, X)


def test_s32_saturates_even_where_64_bits_would_overflow():
    x = np.int32([2**31 - 1, -(2**31)])
    assert compute(lambda x: x + x, x).tolist() == x.tolist()
    assert compute(lambda x: graph.elementwise(lambda x: x * x * x, x), x).tolist() == x.tolist()


def test_s64_keeps_every_digit_through_a_saved_program(engine, tmp_path):
    g, long = graph.Graph(), 2**60 + 1
    x = g.input("x", [pl.Dim("n"), 3], "s64")
    moved = graph.pad(graph.concat([x, graph.flip(x, 1)], 1).T, [(1, 0), 0], -7)
    g.output("moved", graph.gather(moved, np.array([6, 0, 2**32 + 1])))
    g.output("chain", graph.where(x > 5, graph.elementwise(lambda x: x // 10, x * 3 + long), x.dims[0]))
    g.output("sum", x.sum(1))
    g.output("max", x.max())
    g.output("narrow", x.astype("s32"))
    g.save(tmp_path / "g")
    program = graph.load(tmp_path / "g").compile(engine)
    assert str(program).count("IntegerMap") == 1
    a = np.array([[long, -long, 2**24 + 1], [3, long + 2, -5]])
    got = program.run({"x": a})
    assert got["moved"].tolist() == [[long, 3], [-7, -7], [0, 0]]
    assert got["chain"].tolist() == np.where(a > 5, (a * 3 + long) // 10, 2).tolist()
    assert (got["sum"].tolist(), got["max"]) == (a.sum(1).tolist(), long + 2)
    assert got["narrow"].tolist() == a.clip(-(2**31), 2**31 - 1).tolist()


def test_s64_is_never_rounded_on_its_way_to_an_integer():
    g = graph.Graph()
    x = g.input("x", [2], "s64")
    with pytest.raises(pl.InvalidArgument, match="formula uses div"):
        graph.elementwise(lambda x: x / 2, x)
    with pytest.raises(pl.InvalidArgument, match="src_1 is f32; IntegerMap needs"):
        graph.less(x, g.input("y", [2]))
