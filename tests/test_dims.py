"""The algebra of sizes, against Python's own arithmetic on integers."""

import json
import operator
import pickle

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import primlib as pl
from primlib import dims

BATCH, LENGTH, WIDTH = pl.Dim("batch"), pl.Dim("length", max=40), pl.Dim("width", max=48, multiple_of=8)
DIMS = {"batch": BATCH, "length": LENGTH, "width": WIDTH}
SIZES = st.fixed_dictionaries(
    {"batch": st.integers(0, 1000), "length": st.integers(0, 40), "width": st.sampled_from(range(0, 49, 8))}
)
# The text of an expression, which Python computes on Dims and on integers alike.
TEXTS = st.recursive(
    st.sampled_from([*DIMS, *DIMS, "1", "2", "3", "8", "-5"]),
    lambda parts: st.one_of(
        st.builds("({} {} {})".format, parts, st.sampled_from("++-**"), parts),
        st.builds("({} {} {})".format, parts, st.sampled_from(["//", "//", "%"]), st.sampled_from([2, 3, 4, 16, -2])),
    ),
    max_leaves=8,
)


@given(TEXTS, SIZES)
def test_a_size_has_the_value_of_its_expression_within_its_bounds(text, sizes):
    size, want = eval(text, dict(DIMS)), eval(text, dict(sizes))
    low, high = dims.bounds(size)
    assert dims.evaluate(size, sizes) == want and low <= want <= high
    assert dims.evaluate(dims.substitute(size, {"length": sizes["length"]}), sizes) == want


@given(TEXTS)
def test_text_json_and_pickle_give_it_back(text):
    size = eval(text, dict(DIMS))
    copies = [eval(str(size), dict(DIMS)), eval(repr(size), {"Dim": pl.Dim}), pickle.loads(pickle.dumps(size))]
    copies.append(dims.size_from_json(json.loads(json.dumps(dims.size_to_json(size)))))
    assert {size, *copies} == {size}


@given(TEXTS, TEXTS, TEXTS)
def test_the_laws_of_arithmetic_hold_for_equality(a, b, c):
    a, b, c = (eval(text, dict(DIMS)) for text in (a, b, c))
    assert a * b == b * a and hash(a + b) == hash(b + a)
    assert (a + b) * c == a * c + b * c and (a * b) * c == a * (b * c)
    assert type(a + b - b) is type(a) and a - a == 0
    assert b == 0 or (a * b // b == a and a * b % b == 0)


@given(TEXTS, TEXTS, SIZES, st.sampled_from([operator.lt, operator.le, operator.gt, operator.ge]))
def test_a_comparison_that_answers_is_right(a, b, sizes, compare):
    try:
        answer = compare(eval(a, dict(DIMS)), eval(b, dict(DIMS)))
    except pl.NeedsFixedSize:
        reject()
    assert answer == compare(eval(a, dict(sizes)), eval(b, dict(sizes)))


def test_what_the_canonical_form_shows():
    assert LENGTH * 384 // 384 == LENGTH and WIDTH // 8 * 8 == WIDTH and WIDTH % 4 == 0
    assert (LENGTH + 2 - 3) // 1 + 1 == LENGTH
    halved = (LENGTH + 2 - 3) // 2 + 1
    assert halved == (LENGTH + 1) // 2 and (halved + 2 - 3) // 2 + 1 == (LENGTH + 3) // 4
    assert LENGTH != 1 and pl.Dim("length") != LENGTH and np.int64(2) * LENGTH == LENGTH + LENGTH
    assert 0 <= LENGTH <= 40 and LENGTH < LENGTH + 1 and BATCH // 2 <= BATCH
    assert (dims.upper_bound(LENGTH * WIDTH - 1), dims.upper_bound(BATCH)) == (1919, float("inf"))


@pytest.mark.parametrize(
    "ask", [int, range, lambda size: size < 7, lambda size: size // WIDTH, lambda size: [1] * size]
)
def test_what_needs_a_size_names_the_dims(ask):
    with pytest.raises(pl.NeedsFixedSize, match="needs a fixed size for batch and length") as caught:
        ask(LENGTH * BATCH)
    assert pickle.loads(pickle.dumps(caught.value)).dims[:2] == (BATCH, LENGTH)


@given(SIZES, st.permutations([BATCH + 1, 3 * LENGTH + BATCH, (BATCH + 1) * WIDTH, LENGTH // 2, 7, None]))
def test_solving_finds_the_sizes(sizes, declared):
    actual = [5 if size is None else dims.evaluate(size, sizes) for size in declared]
    assert dims.solve({"x": declared[:2], "y": declared[2:]}, {"x": actual[:2], "y": actual[2:]}) == sizes


def test_a_dim_that_the_tensors_leave_open_is_not_guessed():
    assert dims.solve({"x": [LENGTH // 2, BATCH]}, {"x": [3, 4]}) == {"batch": 4}
    assert dims.solve({"x": [LENGTH // 2]}, {"x": [3]}, known={"length": 7}) == {"length": 7}
    with pytest.raises(pl.NeedsFixedSize, match="needs a size for length"):
        dims.evaluate(LENGTH * BATCH, {"batch": 4})


@pytest.mark.parametrize(
    ("declared", "actual", "message"),
    [
        ([LENGTH], [41], r"x has dims \(41,\) for \(length\): length is 41; it must be at most 40"),
        ([WIDTH], [12], "width is 12; it must be a multiple of 8"),
        ([BATCH + 2, BATCH], [4, 3], "4 must be 5, as the other dims give batch=3"),
        ([2 * BATCH], [3], r"2\*batch cannot be 3"),
        ([BATCH + 2], [1], "batch is -1; it must be at least 0"),
        ([LENGTH // 2], [21], "it must be from 0 to 20"),
        ([LENGTH // 2, LENGTH // 2], [3, 4], "4 must be 3"),
        ([BATCH, 3], [1, 4], "4 must be 3"),
        ([BATCH, 3], [1], r"needs the rank of \(batch, 3\)"),
    ],
)
def test_dims_that_do_not_fit(declared, actual, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        dims.solve({"x": declared}, {"x": actual})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([3], "name has type int"),
        (["a b"], "must be an identifier"),
        (["a", 0], "max is 0; it must be at least 1"),
        (["a", 4, 8], "max is 4; it must be at least 8"),
        (["a", None, 0.5], "multiple_of is 0.5"),
    ],
)
def test_bad_dims(arguments, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.Dim(*arguments)
