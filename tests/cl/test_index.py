"""Random index expressions against plain integer arithmetic, at every point of a small grid."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings

from primlib.cl.driver.opencl import cl
from primlib.cl.index import LANE, Bound, Index, argument, condition, lanes, unravel, var
from tests import strategies

SIZES = {"i": 26, "j": 8, "k": 3, LANE: 4}
POINTS = dict(zip(SIZES, np.indices(tuple(SIZES.values())).reshape(len(SIZES), -1)))
NUMBERS = (1, 2, 2, 3, 4, 4, 6, 7, 8, 12, 16, 24)


@dataclass
class Sample:
    """An index, and a function from a point to (its value, whether no operand of // % ^ was negative)."""

    index: Index
    at: object


def leaf(rng, bounded=False):
    name = rng.choice([*SIZES, "i"])
    index = var(name) if name == "i" and not bounded else var(name, SIZES[name])
    return Sample(index, lambda point: (point[name], point[name] >= 0))


def combine(function, *samples, needs_natural=False):
    def at(point):
        values, valid = zip(*(sample.at(point) for sample in samples))
        natural = [value >= 0 for value in values if needs_natural]
        return function(*values), np.logical_and.reduce([*valid, *natural])

    return Sample(function(*(sample.index for sample in samples)), at)


def expression(rng, depth, bounded):
    if depth == 0:
        return leaf(rng, bounded)
    a, b = expression(rng, depth - 1, bounded), expression(rng, rng.randrange(depth), bounded)
    m, n, kind = rng.choice(NUMBERS), rng.choice(NUMBERS), rng.randrange(12)
    if kind < 5:
        linear = [lambda x, y: x + y, lambda x, y: x * m + y, lambda x, y: x * m + y * n - n, lambda x, y: x - y + m]
        return combine([*linear, lambda x, y: m * n - x][kind], a, b)
    if kind < 9:
        digits = [lambda x: x // m, lambda x: x % m, lambda x: x // m % n * m + x % m, lambda x: x // m * m + x % m]
        return combine(digits[kind - 5], a, needs_natural=True)
    if kind == 9 and max(a.index.high, b.index.high) < np.inf:
        return combine(lambda x, y: x ^ y, a, b, needs_natural=True)
    return substituted(rng, a, b)


def substituted(rng, outer, inner):
    name = rng.choice(list(SIZES))
    constant = rng.randrange(SIZES[name])
    part = combine(rng.choice([lambda x: x % SIZES[name], lambda x: x * 0 + constant]), inner, needs_natural=True)

    def at(point):
        replacement, defined = part.at(point)
        value, valid = outer.at(point | {name: replacement})
        return value, valid & defined

    return Sample(outer.index.substitute(**{name: part.index}), at)


def samples(seed, count):
    rng = random.Random(seed)
    drawn = (expression(rng, rng.randint(1, 4), bounded=rng.random() < 0.6) for _ in range(count))
    return [sample for sample in drawn if sample.at(POINTS)[1].any()]


def as_c(text):
    """What C computes at every point, when the variables are unsigned."""
    variables = {name: values.astype(np.uint32) for name, values in POINTS.items()}
    value = eval(text.replace("/", "//"), {"false": False}, variables)
    return np.broadcast_to(value, POINTS["i"].shape).astype(np.int64) % 2**32


@pytest.mark.parametrize("seed", range(4))
def test_text_and_range_agree_with_integers(seed):
    for sample in samples(seed, 400):
        index, (value, valid) = sample.index, sample.at(POINTS)
        assert np.array_equal(as_c(str(index))[valid], value[valid] % 2**32), index
        assert np.array_equal(as_c(f"{index.operand} * 3")[valid], value[valid] * 3 % 2**32), index
        assert np.all((index.low <= value[valid]) & (value[valid] <= index.high)), index
        for unit in (2, 3, 4):
            assert not (index.is_multiple_of(unit) and np.any(value[valid] % unit)), index


def test_condition_holds_exactly_inside_the_bound():
    for sample in samples(4, 400):
        value, valid = sample.at(POINTS)
        for limit in (1, 4, 25):
            inside = as_c(condition([Bound(sample.index, limit)]) or "1")
            assert np.array_equal(inside[valid], ((value >= 0) & (value < limit))[valid]), (sample.index, limit)


def test_contiguous_lanes_are_side_by_side():
    found = 0
    for sample in samples(5, 600):
        sample = combine(lambda x, lane: x * 4 + lane, sample, Sample(lanes(4), lambda p: (p[LANE], p[LANE] >= 0)))
        value, valid = (array.reshape(-1, 4) for array in sample.at(POINTS))
        if sample.index.is_contiguous(4):
            found += 1
            assert np.all(np.diff(value[valid.all(1)]) == 1), sample.index
    assert found > 100


@pytest.mark.parametrize(("c_type", "dtype"), [("uint", np.uint32), ("ulong", np.uint64)])
def test_a_compiler_reads_the_text_the_same_way(cpu_family, c_type, dtype):
    batch, count = samples(6, 150), len(POINTS["i"])
    variables = [f"const {c_type} {name} = points[{n * count} + p];" for n, name in enumerate(SIZES)]
    stores = [f"out[{n * count} + p] = {sample.index};" for n, sample in enumerate(batch)]
    head = f"kernel void values(global const {c_type} *points, global {c_type} *out) {{ size_t p = get_global_id(0);"
    context = cl.Context([cpu_family.backend.handle])
    queue, got = cl.CommandQueue(context), np.empty((len(batch), count), dtype)
    points = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.array(list(POINTS.values()), dtype))
    out = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, got.nbytes)
    program = cl.Program(context, "\n".join([head, *variables, *stores, "}"])).build()
    cl.Kernel(program, "values")(queue, (count,), (1,), points, out)
    cl.enqueue_copy(queue, got, out)
    for row, sample in zip(got, batch):
        value, valid = sample.at(POINTS)
        assert np.array_equal(row[valid], value[valid].astype(dtype)), sample.index


@given(strategies.shapes(1, 4, 5))
def test_unravel_gives_row_major_digits(sizes):
    inside = POINTS["i"] * 32 + POINTS["j"] * 4 + POINTS[LANE] < np.prod(sizes)
    number = var("i") * 32 + var("j", 8) * 4 + lanes(4)
    for digit, want in zip(unravel(number, sizes), np.unravel_index(as_c(str(number))[inside], sizes)):
        assert np.array_equal(as_c(str(digit))[inside], want)


@settings(max_examples=150)
@given(strategies.shapes(1, 4, 5).flatmap(lambda dims: strategies.layouts(dims, kinds=strategies.FIXED)))
def test_symbolic_offsets_are_the_numeric_ones(desc):
    number = var("i") * 32 + var("j", 8) * 4 + lanes(4)
    inside = as_c(str(number)) < desc.size
    want = desc.offset(np.unravel_index(as_c(str(number))[inside], desc.dims))
    assert np.array_equal(as_c(str(desc.offset(unravel(number, desc.dims))))[inside], want)


@pytest.mark.parametrize("value", [1, 2, 5])
def test_scalars_of_the_launch_multiply_and_divide(value):
    size, i = argument("size", value), var("i")
    a, b, c = unravel(i, [9, size, 3])
    offset = (a * 4 + lanes(4) + 1) * (size * 8 + 2) + b * size * size + c
    i, lane = POINTS["i"], POINTS[LANE]
    want = (i // (3 * value) * 4 + lane + 1) * (value * 8 + 2) + i // 3 % value * value**2 + i % 3
    assert offset.arguments == {"size": value}
    for index in offset, offset.substitute(size=value):
        np.testing.assert_array_equal(eval(str(index).replace("/", "//"), POINTS | {"size": value}), want)
    row = var("j") * (size * 8) + var("k") * 4 + lanes(4)
    assert row.is_contiguous(4) and row.at(0).is_multiple_of(4) and not (lanes(4) * size).is_contiguous(4)


def test_divisions_fold_where_ranges_allow():
    item, position = var("item"), var("item") * 4 + lanes(4)
    assert position // 4 == item
    assert position % 4 == lanes(4)
    assert item // 7 * 7 + item % 7 == item
    assert (position % 12).is_contiguous(4)
    assert not (position % 6).is_contiguous(4)
    assert condition([Bound(lanes(4), 4)]) == ""
    assert condition([Bound(lanes(4) + 4, 4)]) == "false"


def test_a_stride_is_read_off_only_where_it_is_constant():
    i, j = var("i"), var("j")
    index = i * 12 + j // 3 * 5 + 7
    assert [index.stride_along(name) for name in "ijk"] == [12, None, 0]
    assert (i * argument("size", 4)).stride_along("i") is None
