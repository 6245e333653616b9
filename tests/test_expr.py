import json
import pickle

import numpy as np
import pytest

import primlib as pl
from primlib import expr as e
from primlib.cpu.arrays import evaluate
from primlib.formulas import ELTWISE


def test_a_traced_function_computes_the_same():
    def function(x, y):
        return (1 - x) * y / 2 + 2 / y - abs(-x) ** 2 + 3**x

    x, y = np.array([-1.5, 0, 2]), np.array([4.0, -2, 0.5])
    assert sorted(e.trace(function).variables()) == ["x", "y"]
    np.testing.assert_array_equal(evaluate(e.trace(function), {"x": x, "y": y}), function(x, y))


def test_reflected_comparisons():
    formula = e.trace(lambda x: e.where((x >= 1) & (3 > x) | (x <= -1), 1, 0))  # noqa: SIM300
    assert evaluate(formula, {"x": np.arange(-2.0, 5)}).tolist() == [1, 1, 0, 1, 1, 0, 0]


def test_a_python_branch_is_refused():
    with pytest.raises(TypeError, match="use where"):
        e.trace(lambda x: max(x, 0))


def test_equality_is_by_structure():
    x = e.variable("x")
    assert x + 1 == e.variable("x") + 1.0
    assert len({x + 1, 1 + x, x + 0.0, x + -0.0, e.variable("y") + 1}) == 5
    assert len(((x + 1) * (x + 1)).nodes()) == 4


@pytest.mark.parametrize("algorithm", ELTWISE)
def test_the_longest_chains_survive_json_and_pickle(algorithm):
    attr = pl.Attr([pl.PostEltwise(algorithm, 0.1, 0.3)] * 32)
    formula = attr.apply(e.variable("x"))
    assert formula == attr.apply(e.variable("x"))
    assert e.Expr.from_json(formula.to_json()) == formula == pickle.loads(pickle.dumps(formula))


def test_the_stored_form():
    nodes = [["variable", [], "x"], ["constant", [], "-inf"], ["lt", [0, 1], ""]]
    assert json.loads((e.variable("x") < -np.inf).to_json()) == {"version": 1, "nodes": nodes}
    assert e.Expr.from_json(json.dumps({"version": 1, "nodes": nodes})) is (e.variable("x") < -np.inf)


@pytest.mark.parametrize(
    ("version", "nodes", "message"),
    [
        (2, [["variable", [], "x"]], "version is 2"),
        (1, [], "not a saved formula"),
        (1, [["variable", [], "x + y"]], "ASCII identifier"),
        (1, [["constant", [], "one"]], "hexadecimal"),
        (1, [["variable", [], "x"], ["cbrt", [0], ""]], "no operation 'cbrt'"),
        (1, [["variable", [], "x"], ["add", [0], ""]], "no operation 'add' of 1"),
        (1, [["neg", [0], ""]], "not a saved formula"),
    ],
)
def test_bad_json(version, nodes, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        e.Expr.from_json(json.dumps({"version": version, "nodes": nodes}))


def test_substitution_is_simultaneous():
    x, y = e.variable("x"), e.variable("y")
    assert (x - 2 * y).substitute(x=y, y=x, unused=1) == y - 2 * x


def test_conditions_and_numbers_convert_as_the_tree_is_built():
    x, y = e.variable("x"), e.variable("y")
    assert (x > 0) * y == e.where(x > 0, 1, 0) * y
    assert e.where(x, 2, 3) == e.where(e.not_equal(x, 0), 2, 3)
    assert e.where(x, 2, 3).substitute(x=y).substitute(y=x + 1) == e.where(x + 1, 2, 3)
    assert e.where(e.trace(lambda x: x > 0), 2, 3) == e.where(x > 0, 2, 3)
    assert np.float32(2) * x == 2 * x
