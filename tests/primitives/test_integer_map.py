"""Formulas of integers against Python's own, which never overflow, and conversions to and from s64."""

import itertools
import math

import numpy as np
import pytest

import primlib as pl
from primlib import expr as e

D = pl.MemoryDesc
EDGES = [0, 1, -1, 2, -3, 7, 63, 64, 2**24 + 1, -(2**31), 2**31 - 1, 2**53 + 1, -(2**63), 2**63 - 1]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# Each operation as a formula, and on Python's integers.
OPERATIONS = [
    (lambda a, b: a * b - abs(a) + -b, lambda a, b: a * b - abs(a) - b),
    (lambda a, b: a // b, lambda a, b: b and a // b),
    (lambda a, b: a % b, lambda a, b: b and a % b),
    (e.truncated_divide, lambda a, b: b and truncated(a, b)),
    (e.truncated_remainder, lambda a, b: b and a - b * truncated(a, b)),
    (lambda a, b: a // 7 + a % -3, lambda a, b: a // 7 + a % -3),
    (lambda a, b: e.bitwise_and(a, b) + (e.bitwise_or(a, 12) ^ b), lambda a, b: (a & b) + ((a | 12) ^ b)),
    (lambda a, b: a << b, lambda a, b: a << b if 0 <= b < 64 else 0),
    (lambda a, b: a >> b, lambda a, b: a >> (b if 0 <= b < 64 else 64)),
    (lambda a, b: (a < b) + 2 * e.equal(a, b) + e.maximum(a, b), lambda a, b: (a < b) + 2 * (a == b) + max(a, b)),
]


def run(engine, op, impl=None, **arrays):
    pd = pl.PrimitiveDesc(engine, op, impl=impl)
    memories = {name: pl.Memory.from_numpy(x, engine, pd.descs[name]) for name, x in arrays.items()}
    dst = pl.Memory(pd.descs["dst"], engine)
    pl.Primitive(pd).execute(pl.Stream(engine), dst=dst, **memories)
    return dst.to_numpy()


def wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


@pytest.mark.parametrize("dtype, bits", [("s64", 64), ("s32", 32)])
def test_every_operation_on_every_pair_of_edges(engine, dtype, bits):
    def chosen(number, a, b):
        return sum(e.where(e.equal(number, i), formula(a, b), 0) for i, (formula, _) in enumerate(OPERATIONS))

    edges = [wrapped(number, bits) for number in EDGES]
    cases = list(itertools.product(range(len(OPERATIONS)), edges, edges))[1:]  # an odd count, so there is a tail
    numbers, a, b = np.array(cases).T
    op = pl.IntegerMap([D(a.shape, "u8"), D(a.shape, dtype), D(a.shape, dtype)], D(a.shape, dtype), formula=chosen)
    got = run(engine, op, src_0=numbers, src_1=a, src_2=b)
    assert got.tolist() == [wrapped(OPERATIONS[number][1](a, b), bits) for number, a, b in cases]


def test_floats_round_and_saturate_into_s64(engine):
    x = np.float32([0.5, -1.5, 2**40, 2**63, -1e30, math.inf, math.nan])
    got = run(engine, pl.Reorder(D(x.shape), D(x.shape, "s64")), src=x)
    assert got.tolist() == [0, -2, 2**40, 2**63 - 1, -(2**63), 2**63 - 1, 0]


def test_s64_reductions_over_two_axes(engine):
    x = np.random.default_rng(0).integers(-(2**62), 2**62, (3, 4, 5))
    for algorithm, reduce in ("mul", np.prod), ("min", np.min):
        op = pl.Reduction(D(x.shape, "s64", "bca"), D((1, 4, 1), "s64"), algorithm=algorithm)
        np.testing.assert_array_equal(run(engine, op, src=x), reduce(x, (0, 2), keepdims=True), strict=True)


LONGS, FLOATS = D((2, 2), "s64"), D((2, 2))


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: pl.IntegerMap([FLOATS], formula=lambda a: a), "src_0 is f32; IntegerMap needs one of s64"),
        (lambda: pl.IntegerMap([LONGS], formula=lambda a: a / 2), "formula uses div"),
        (lambda: pl.IntegerMap([LONGS], formula=lambda a: a + 0.5), "formula holds 0.5"),
        (lambda: pl.IntegerMap([LONGS], formula=lambda a: a + (2**53 + 1)), r"below 2\^53"),
        (lambda: pl.Map([FLOATS], formula=lambda a: a // 2), "formula uses floor_div; that needs integers"),
        (lambda: pl.PostFormula(lambda value: value >> 1), "uses shift_right; that needs integers"),
        (lambda: pl.Matmul(LONGS, LONGS, dst=LONGS), "src is s64; Matmul needs integers of at most 32 bits"),
        (lambda: pl.Reduction(LONGS, D((1, 2), "s64"), algorithm="mean"), "algorithm, for s64, is 'mean'"),
        (lambda: pl.Pad(LONGS, padding=1, value=2**53 + 1), "f64 holds exactly"),
    ],
)
def test_what_would_lose_digits_is_refused(make, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make()
