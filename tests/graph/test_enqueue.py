"""Programs on the caller's streams and memories, and weights that programs share."""

import contextlib
import threading

import numpy as np
import pyopencl as cl
import pytest

import primlib as pl
from primlib import graph
from primlib.interop import opencl as interop
from tests.graph.programs import CPU, allocations

X = np.arange(12, dtype="f4").reshape(3, 4)
W = np.arange(16, dtype="f4").reshape(4, 4) % 5 - 2


def accumulator(engine, rows=None, **options):
    """Its result depends on the order of its runs, and passes through the arena."""
    g = graph.Graph()
    x, total = g.input("x", (rows, 4)), g.state("total", (4,))
    g.output("y", (x @ W) @ W + total)
    g.assign("total", 2 * total + x.sum(0))
    return g.compile(engine, **options)


def expected(arrays):
    total, results = np.zeros(4), []
    for x in arrays:
        results.append(x @ W @ W + total)
        total = 2 * total + x.sum(0)
    return results


@contextlib.contextmanager
def held_up(stream):
    """Nothing on the stream runs inside the block. If the block waits, a timer ends that and the test fails."""
    gate = cl.UserEvent(interop.queue(stream).context)
    interop.wait_for(stream, [gate])
    timer = threading.Timer(60, gate.set_status, [cl.command_execution_status.COMPLETE])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        waited = gate.command_execution_status == cl.command_execution_status.COMPLETE
        if not waited:
            gate.set_status(cl.command_execution_status.COMPLETE)
    assert not waited


def test_enqueue_does_not_wait_and_runs_keep_their_order_across_streams(opencl):
    program, first, second = accumulator(opencl), pl.Stream(opencl), pl.Stream(opencl)
    arrays = [X + number for number in range(6)]
    memories = [pl.Memory.from_numpy(x, opencl) for x in arrays]
    results = [program.enqueue(first, {"x": memories[0]})]
    with held_up(first):
        for stream, memory in zip([first, first, second, first], memories[1:]):
            results.append(program.enqueue(stream, {"x": memory}))
        assert interop.marker(second).command_execution_status != cl.command_execution_status.COMPLETE
    last = program.run({"x": arrays[-1]})["y"]
    np.testing.assert_array_equal([*(result["y"].to_numpy() for result in results), last], expected(arrays))


def test_outputs_go_to_the_callers_memories_at_any_size_and_offset(engine):
    program, stream = accumulator(engine), pl.Stream(engine)
    room = pl.Memory.from_numpy(np.zeros(40, "f4"), engine)
    here, there = room.view(pl.MemoryDesc((3, 4)), 4), room.view(pl.MemoryDesc((3, 4)), 64)
    here.write(X)
    for source, target in (here, there), (there, here), (here, there):
        assert program.enqueue(stream, {"x": source}, {"y": target})["y"] is target
    short = program.enqueue(stream, {"x": pl.Memory.from_numpy(X[:1], engine)})["y"]
    arrays = [X]
    for _ in range(2):
        arrays.append(expected(arrays)[-1])
    np.testing.assert_array_equal(there.to_numpy(), expected(arrays)[-1])
    np.testing.assert_array_equal(short.to_numpy(), expected([*arrays, X[:1]])[-1])


def test_enqueue_leaves_the_programs_own_inputs_and_outputs_alone():
    program = accumulator(CPU, rows=3)
    before = program.run({"x": X})["y"]
    program.enqueue(pl.Stream(CPU), {"x": pl.Memory.from_numpy(-X, CPU)})
    np.testing.assert_array_equal(program.read("y"), before)
    np.testing.assert_array_equal(program.run()["y"], expected([X, -X, X])[-1])


def read_only():
    array = X.copy()
    array.flags.writeable = False
    return pl.Memory.from_numpy(array, CPU, copy=False)


@pytest.mark.parametrize(
    "arguments, message",
    [
        (lambda x, p: ({},), r"the inputs given are \[\]; the program needs \['x'\]"),
        (lambda x, p: ([x],), "inputs has type list; it must map names to memories"),
        (lambda x, p: ({"x": X},), r"inputs\['x'\] has type ndarray"),
        (lambda x, p: ({"x": x.view(pl.MemoryDesc((3, 4), "f32", "ba"))},), "the program needs 3x4:f32:ab"),
        (lambda x, p: ({"x": x.view(pl.MemoryDesc((4, 3)))},), "3 must be 4"),
        (lambda x, p: ({"x": x}, {"z": x}), "no output named 'z'"),
        (lambda x, p: ({"x": x}, {"y": pl.Memory.from_numpy(X[:2], CPU)}), "output 'y' is 2x4"),
        (lambda x, p: ({"x": x}, {"y": x}), "output 'y' overlaps input 'x'"),
        (lambda x, p: ({"x": p.state["total"].view(pl.MemoryDesc((1, 4)))},), "state 'total' overlaps input 'x'"),
        (lambda x, p: ({"x": x}, {"y": read_only()}), "an output must be writable"),
    ],
)
def test_refusals(arguments, message):
    program = accumulator(CPU)
    with pytest.raises(pl.InvalidArgument, match=message):
        program.enqueue(pl.Stream(CPU), *arguments(pl.Memory.from_numpy(X, CPU), program))
    assert not program.read("total").any()


def test_another_engine_is_refused(cpu_family):
    program, x = accumulator(CPU), pl.Memory.from_numpy(X, CPU)
    with pytest.raises(pl.InvalidArgument, match="stream is on"):
        program.enqueue(pl.Stream(cpu_family), {"x": x})
    with pytest.raises(pl.InvalidArgument, match=r"inputs\['x'\] is on"):
        program.enqueue(pl.Stream(CPU), {"x": pl.Memory.from_numpy(X, cpu_family)})
    with pytest.raises(pl.InvalidArgument, match="weights is on"):
        accumulator(CPU, weights=graph.Weights(cpu_family))


def test_integers_that_need_a_check_after_the_run_are_refused(monkeypatch):
    monkeypatch.setattr(pl.Engine, "has_f64", False)
    g = graph.Graph()
    g.output("y", graph.elementwise(lambda x: x / 3, g.input("x", (1,), "s32")))
    with pytest.raises(pl.Unimplemented, match="only run and execute do"):
        g.compile(CPU).enqueue(pl.Stream(CPU), {"x": pl.Memory.from_numpy(np.int32([1]), CPU)})


def test_programs_share_equal_constants_until_the_last_is_gone():
    weights = graph.Weights(CPU)
    first = accumulator(None, weights=weights)
    with allocations(CPU) as sizes:
        second = accumulator(CPU, weights=weights)
    assert weights.nbytes == W.nbytes and W.nbytes not in sizes

    g = graph.Graph()
    g.output("y", g.input("x", (3, 4)) @ W.T)
    np.testing.assert_array_equal(g.compile(weights=weights).run({"x": X})["y"], X @ W.T)
    del first
    assert weights.nbytes == W.nbytes
    np.testing.assert_array_equal(second.run({"x": X})["y"], X @ W @ W)
    del second
    assert weights.nbytes == 0
