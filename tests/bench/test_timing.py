import types

import pytest

import primlib as pl
from primlib.bench.run import timing


@pytest.fixture
def primitive(monkeypatch):
    """On a simulated clock: the first run takes a second, the others 2^-12 s, and all of it passes in `wait`."""
    clock, queued = [0.0], []

    def wait(stream):
        clock[0] += sum(queued) + (clock[0] == 0)
        queued.clear()

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(pl.Stream, "wait", wait)
    monkeypatch.setattr(pl.Primitive, "execute", lambda *args, **memories: queued.append(2**-12))
    op = pl.EltwiseForward(pl.MemoryDesc((4,)), algorithm="relu")
    return pl.Primitive(pl.PrimitiveDesc(pl.Engine("cpu"), op))


@pytest.mark.parametrize(("budget_ms", "fixed", "runs"), [(100, 0, 440), (0, 0, 5), (100, 57, 57), (100, 1, 1)])
def test_bursts_are_waited_for_and_leave_out_the_first_run(primitive, budget_ms, fixed, runs):
    ms = 2**-12 * 1e3
    assert timing.race([timing.Stopwatch(primitive)], budget_ms, fixed) == [timing.BurstTiming(ms, ms, ms, runs, ms, 0)]


@pytest.mark.parametrize(("mode", "cold"), [("wei", {"weights"}), ("all", {"src", "weights", "dst"})])
def test_no_timed_run_meets_a_cold_argument_twice_after_a_sweep(monkeypatch, mode, cold):
    events = []
    sweeper = types.SimpleNamespace(sweep=lambda stream: events.append([]))
    monkeypatch.setattr(timing, "sweeper_of", lambda engine: sweeper)
    monkeypatch.setattr(pl.Primitive, "execute", lambda *_, **memories: events[-1].append(memories))
    desc = pl.MemoryDesc((2, 2))
    primitive = pl.Primitive(pl.PrimitiveDesc(pl.Engine("cpu"), pl.Matmul(desc, desc)))
    [measured] = timing.race([timing.Stopwatch(primitive, cold_cache=mode)], 0, runs=600)
    assert measured.runs == 600 == sum(len(runs) - 1 for runs in events[2:])
    for runs in events:
        for name in "src", "weights", "dst":
            assert len({id(memories[name]) for memories in runs}) == (len(runs) if name in cold else 1)
    first, *_, last = events[0]
    assert first["weights"].to_numpy().any() and (first["weights"].to_numpy() == last["weights"].to_numpy()).all()


def test_a_cold_run_is_marked_and_a_warm_baseline_gets_a_warning(primlib, tmp_path):
    line = "bench --engine=opencl-cpu --mode=CP --fix-times-per-prb=2 {} --eltwise --inplace=true 64"
    primlib(line.format(f"--json={tmp_path}/warm"))
    _, out, err = primlib(line.format(f"--baseline={tmp_path}/warm --cold-cache=all+tlb:2G"))
    assert "0:PASSED" in out and "--cold-cache=all " in out and "the baseline's cold_cache is 'none'" in err
