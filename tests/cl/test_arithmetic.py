import functools

import numpy as np
import pytest

import primlib as pl
from primlib import expr as e
from primlib import graph
from primlib.cl.codegen.fast_math import lowered

EDGES = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3e38, -3e38, 88.72, 88.73, -103.9, -104, 2**23 - 0.5, -0.5])


def assert_within(ulps, got, want):
    with np.errstate(all="ignore"):
        rounded = want.astype("f4")
        finite = np.isfinite(rounded) & (want != 0)
        assert (abs(got - want) / np.spacing(abs(rounded)))[finite].max() <= ulps
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


@pytest.mark.parametrize(("name", "ulps"), [("exp", 1.5), ("expm1", 3), ("rint", 0), ("tanh", 3)])
def test_functions_are_accurate_everywhere(cpu_family, name, ulps):
    everywhere = np.arange(0, 2**32, 4099, np.uint32).view("f4")
    x = np.concatenate([EDGES, np.linspace(-110, 90, 10**6), everywhere, EDGES], dtype="f4")
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x.astype("f8"))
    assert_within(ulps, pl.functional.map(getattr(e, name), x, engine=cpu_family), want)


def test_tanh_saturates(cpu_family):
    x = np.array([10, -10, 1e20, np.inf, -np.inf], "f4")
    np.testing.assert_array_equal(pl.functional.map(e.tanh, x, engine=cpu_family), np.sign(x))


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_a_huge_angle_leaves_its_neighbours_alone(cpu_family, name):
    x = np.resize(np.array([9e6, 1e-3, -2e-5, 0.7, np.inf, 3e-3, np.nan], "f4"), 256)
    with np.errstate(all="ignore"):
        want = getattr(np, name)(x.astype("f8"))
    assert_within(5, pl.functional.map(functools.partial(e.call, name), x, engine=cpu_family), want)


@pytest.mark.parametrize(("name", "function"), [("pow", np.power), ("fmod", np.fmod)])
def test_doubles_of_all_sizes_leave_their_neighbours_alone(cpu_family, name, function):
    rng = np.random.default_rng(0)
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 101), [0, 1e-310, 1e308, np.inf, np.nan]])
    x, y = rng.choice([*sizes, *-sizes], (2, 2**15))
    with np.errstate(all="ignore"):
        want = function(x, y)
    model = graph.Graph()
    operands = (model.input(operand, x.shape, "f64") for operand in "xy")
    model.output("z", graph.elementwise(functools.partial(e.call, name), *operands))
    got = model.compile(cpu_family).run({"x": x, "y": y})["z"]
    np.testing.assert_allclose(got, want, rtol=1e-14, atol=1e-320)


def test_pow(cpu_family):
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-87, 88, 2**16)), rng.uniform(0.6, 1.6, 2**16), np.repeat(EDGES, 5)])
    y = np.concatenate([rng.normal(0, 2, 2**16), rng.uniform(-1024, 1024, 2**16), [0, 3, -2, 0.5, np.inf] * len(EDGES)])
    x, y = x.astype("f4"), y.astype("f4")
    with np.errstate(all="ignore"):
        want = x.astype("f8") ** y
    assert_within(2, pl.functional.map(lambda x, y: x**y, x, y, engine=cpu_family), want)


def test_a_product_is_fused_unless_it_is_needed_anyway():
    a, b, c = map(e.variable, "abc")
    assert lowered(c + a * b) == e.call("fma", a, b, c)
    assert lowered(c - a * b) == e.call("fma", -a, b, c)
    assert lowered(a * b - c) == e.call("fma", a, b, -c)
    assert lowered(a * b - a * b) == a * b - a * b
