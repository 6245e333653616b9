import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import primlib as pl
from primlib import graph
from tests.graph.programs import CPU, operations

X = np.arange(12, dtype="f4").reshape(3, 4)


def counter(engine=CPU, **options):
    g = graph.Graph()
    x, total = g.input("x", (3, 4)), g.state("total", (3, 4), initial=[1, 2, 3, 4])
    with g.scope("add"), g.scope("up"):
        g.assign("total", total + x)
    g.output("y", graph.softmax(x * 0) * 4 * x)
    g.output("before", total)
    return g.compile(engine, **options)


def test_state_lasts_and_a_run_reads_it_as_it_was():
    program = counter()
    assert program.run({"x": X})["before"].tolist() == [[1, 2, 3, 4]] * 3
    np.testing.assert_array_equal(program.run()["before"], X + np.float32([1, 2, 3, 4]))
    program.set("total", X)
    program.execute()
    np.testing.assert_array_equal(program.read("total"), 2 * X)


def test_states_can_swap_and_transpose_themselves():
    g = graph.Graph()
    a, b = (g.state(name, (3, 3), initial=X[:, i : i + 3]) for i, name in enumerate("ab"))
    c = g.state("c", (3, 3), initial=X[:, :3])
    g.assign("a", b), g.assign("b", a.T), g.assign("c", c + c.T)
    program = g.compile(CPU)
    program.execute()
    np.testing.assert_array_equal([*map(program.read, "abc")], [X[:, 1:], X[:, :3].T, X[:, :3] + X[:, :3].T])


@pytest.mark.parametrize("layout", ["ab", "ba", "aB8b"])
def test_programs_share_state_in_any_dense_layout(layout):
    total = pl.Memory.from_numpy(X, CPU, pl.MemoryDesc((3, 4), "f32", layout))
    for program in [counter(state={"total": total}) for _ in range(2)]:
        program.run({"x": X})
    np.testing.assert_array_equal(total.to_numpy(), 3 * X)
    np.testing.assert_array_equal(program.read("total", np.s_[1:, ::-2]), 3 * X[1:, ::-2])


def test_short_data_is_padded_on_request():
    program = counter()
    program.set("x", X)
    program.set("x", [[5, 6], [7, 8]], pad=True)
    assert program.run()["y"].tolist() == [[5, 6, 0, 0], [7, 8, 0, 0], [0] * 4]


@pytest.mark.parametrize("index", [1, (2, 3), np.s_[:, 1:3], np.s_[::-1, None, 2], np.s_[3:]])
def test_reading_a_part(index):
    program = counter()
    program.run({"x": X})
    np.testing.assert_array_equal(program.read("y", index), X[index], strict=True)


def test_a_run_allocates_nothing_and_waits_once(engine, monkeypatch):
    program, calls = counter(engine), []
    program.run({"x": X})
    wait = pl.Stream.wait
    monkeypatch.setattr(type(engine.backend), "allocate", None)
    monkeypatch.setattr(pl.Stream, "wait", lambda self: (calls.append(self), wait(self)))
    np.testing.assert_allclose(program.run({"x": 2 * X})["y"], 2 * X, 1e-6)
    assert len(calls) == 1


def test_threads_take_turns(engine):
    program = counter(engine)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda number: program.run({"x": X + number})["y"], range(40)))
    np.testing.assert_allclose(results, [X + number for number in range(40)], 1e-6)
    np.testing.assert_array_equal(program.read("total"), 40 * X + sum(range(40)) + [1, 2, 3, 4])


def test_progress_sees_each_step_once():
    program, seen = counter(), []
    program.set("x", X)
    program.execute(progress=lambda steps: (seen.append(number) or number for number in steps))
    assert seen == list(range(len(operations(program))))
    np.testing.assert_array_equal([program.read("y"), program.read("total") - [1, 2, 3, 4]], [X, X])


def test_listing_profile_and_trace(tmp_path):
    program = counter()
    program.set("x", X)
    profile = program.profile()
    assert program.read("total").tolist() == [[1, 2, 3, 4]] * 3
    lines = str(program).splitlines()
    assert "= Map(src_0='total', src_1='x')  # cpu:map:ref in 'add.up'" in lines[0]
    assert [step.operation for step in profile.steps] == lines[:-1] and lines[0] in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["args"]["operation"] for event in events] == lines[:-1]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(profile.seconds * 1e6)


def test_a_program_does_not_follow_later_changes():
    g, array = graph.Graph(), X.copy()
    g.output("y", g.constant(array))
    array[...] = 0
    program = g.compile(CPU)
    g.output("z", g.input("x", (1,)))
    assert {name: got.tolist() for name, got in program.run().items()} == {"y": X.tolist()}


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda p: p.run(), r"the inputs \['x'\] have no values"),
        (lambda p: p.read("y"), "run the program first"),
        (lambda p: p.run({"z": X}), "no input named 'z'; there are 'x'"),
        (lambda p: p.run(X), "must map names to arrays"),
        (lambda p: p.read("x"), "no output or state named 'x'"),
        (lambda p: p.set("x", X[:2]), r"'x': array has shape \(2, 4\).*pad=True"),
        (lambda p: p.set("x", X.T, pad=True), "no larger"),
        (lambda p: p.set("x", X * 1j), "real numbers"),
        (lambda p: counter(state={"total": pl.Memory.from_numpy(X.T, CPU)}), r"must be \(3, 4\) f32"),
        (lambda p: counter(state={"x": p.state["total"]}), "no state named 'x'"),
    ],
)
def test_refusals(use, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        use(counter())


def test_states_may_not_overlap():
    g, memory = graph.Graph(), pl.Memory.from_numpy(X, CPU)
    g.state("a", (3, 4)), g.state("b", (4,))
    with pytest.raises(pl.InvalidArgument, match="'a' overlaps state 'b'"):
        g.compile(CPU, state={"a": memory, "b": memory.view(pl.MemoryDesc((4,)), 32)})


def test_a_value_of_a_program_does_not_keep_its_constants():
    g = graph.Graph()
    g.output("y", g.input("x", (3, 4)) @ X.T)
    program, constant = g.compile(CPU), weakref.ref(*g.constants.values())
    del g
    gc.collect()
    x = program.inputs["x"]
    gc.disable()
    try:
        del program
        assert constant() is None and x.dims == (3, 4)
    finally:
        gc.enable()
    with pytest.raises(pl.InvalidArgument, match="a program that no longer exists"):
        x + 1
