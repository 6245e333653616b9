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
