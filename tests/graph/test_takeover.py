"""A size that keeps coming back gets its exact kernels, but only if they give the same bits."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlib as pl
from primlib import graph
from primlib.graph.runtime import runner
from primlib.planning import takeover
from tests.processes import python

D = pl.MemoryDesc
ROWS, LENGTH = pl.Dim("rows"), pl.Dim("length")
RNG = np.random.default_rng(0)
X, BIAS = RNG.normal(size=(2, 40, 50)).astype("f4")


@pytest.fixture
def trials(monkeypatch):
    """Trials begin at the second run. The list has the times that they find for the shared and the exact kernel."""
    monkeypatch.setattr(takeover, "RUNS_BEFORE_TRIAL", 2)
    run, times = takeover._Contest._run, [2.0, 1.0]

    def timed(contest, executable):
        run(contest, executable)
        return times[not any(name.startswith(("size", "stride")) for name in scalar_names(executable))]

    monkeypatch.setattr(takeover._Contest, "_run", timed)
    return times


def scalar_names(executable):
    return [line.split()[-1] for line in executable.sources[-1].splitlines() if line.startswith("  index_t ")]


def adding(engine, **options):
    g = graph.Graph()
    g.output("y", g.input("x", (ROWS, LENGTH)) + g.input("bias", (1, LENGTH)))
    return g.compile(engine, **options)


def is_exact(program):
    return [not own.pd.op.has_varying_dims for own in program._binding.primitives]


@pytest.mark.parametrize("exact_ms, takes_over", [(1.0, True), (3.0, False)])
def test_a_faster_exact_kernel_takes_over_in_a_program(cpu_family, trials, exact_ms, takes_over):
    trials[1] = exact_ms
    program = adding(cpu_family)
    for run in range(4):
        np.testing.assert_array_equal(program.run({"x": X, "bias": BIAS[:1]})["y"], X + BIAS[:1])
        program.prepare()
        assert is_exact(program) == [takes_over and run >= 1]


def test_threads_share_a_primitive_while_its_exact_kernel_takes_over(cpu_family, trials):
    op = pl.Binary(D((ROWS, LENGTH)), D((1, LENGTH)), algorithm="add")
    primitive = pl.Primitive(pl.PrimitiveDesc(cpu_family, op))
    inputs = {"src_0": pl.Memory.from_numpy(X, cpu_family), "src_1": pl.Memory.from_numpy(BIAS[:1], cpu_family)}

    def work(turn):
        dst = pl.Memory(D(X.shape), cpu_family)
        primitive.execute(pl.Stream(cpu_family), dst=dst, **inputs)
        if turn == 20:
            primitive.prepare({"rows": 40, "length": 50})
        np.testing.assert_array_equal(dst.to_numpy(), X + BIAS[:1])
        return dst

    with ThreadPoolExecutor(3) as threads:
        *_, dst = threads.map(work, range(40))
    assert not primitive.sized_for({**inputs, "dst": dst}).pd.op.has_varying_dims


def long_product(engine):
    """The exact kernel of so few rows and columns splits the sum, and the shared one does not."""
    g = graph.Graph()
    g.output("y", g.input("x", (ROWS, 20000)) @ RNG.normal(size=(20000, 16)).astype("f4"))
    return g.compile(engine), RNG.normal(size=(5, 20000)).astype("f4")


def test_another_order_of_summation_takes_over_only_on_request(cpu_family, trials, monkeypatch):
    monkeypatch.setattr(runner, "MAX_BINDINGS", 1)
    monkeypatch.setattr(takeover._Contest, "_run", lambda *own, run=takeover._Contest._run: run(*own) * 0 - next(clock))
    clock = itertools.count()  # the exact kernel runs last, and so always seems faster
    program, x = long_product(cpu_family)
    first = program.run({"x": x})["y"]
    for _ in range(3):
        np.testing.assert_array_equal(program.run({"x": x})["y"], first)
        program.prepare()
    assert is_exact(program) == [False]

    program.prepare({"rows": 5}, exact=True)
    exact = program.run({"x": x})["y"]
    assert is_exact(program) == [True] and not np.array_equal(exact, first)
    np.testing.assert_allclose(exact, first, atol=0.01)
    program.run({"x": x[:4]})
    np.testing.assert_array_equal(program.run({"x": x})["y"], exact)


def test_a_primitive_is_ready_once_prepared(engine):
    primitive = pl.Primitive(pl.PrimitiveDesc(engine, pl.Binary(D((ROWS, LENGTH)), D((1, LENGTH)), algorithm="add")))
    primitive.prepare()
    assert primitive.ready
    primitive.prepare({"rows": 40, "length": 50}, exact=True)
    memories = {
        name: pl.Memory(desc.at({"rows": 40, "length": 50}), engine) for name, desc in primitive.pd.descs.items()
    }
    sized = primitive.sized_for(memories)
    assert sized.ready and not sized.pd.op.has_varying_dims
    with pytest.raises(pl.InvalidArgument, match="exact is True, but sizes is None"):
        primitive.prepare(exact=True)


@pytest.mark.parametrize(
    "sizes, message",
    [({"rows": 2}, "Dims are .'length', 'rows'"), ({"rows": 2, "length": -1}, "is -1"), ([2, 3], "has type list")],
)
def test_bad_sizes_to_prepare(sizes, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        adding(pl.Engine("cpu")).prepare(sizes)


def test_a_process_forks_and_exits_during_a_trial():
    source = """
import os, numpy as np, primlib as pl
from primlib.planning import takeover
from tests.graph.test_takeover import BIAS, X, adding
program = adding(pl.Engine("opencl-cpu"))
for _ in range(takeover.RUNS_BEFORE_TRIAL):
    program.run({"x": X, "bias": BIAS[:1]})
assert program._binding._trials
if not os.fork():
    try:
        program.prepare()
    except pl.DeviceError:
        os._exit(7)
    os._exit(0)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert python(source).strip() == "7"


def test_an_exact_program_has_no_varying_dims(cpu_family):
    program = adding(cpu_family, exact=True)
    np.testing.assert_array_equal(program.run({"x": X, "bias": BIAS[:1]})["y"], X + BIAS[:1])
    assert is_exact(program) == [True]
