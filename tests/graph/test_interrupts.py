"""Ctrl-C leaves a program's state from before a run or after it."""

import signal

import pytest

import primlib as pl
from primlib import graph
from primlib.graph.runtime import runner

NAMES = [f"s{number}" for number in range(4)]
WAYS = {
    "execute": lambda program: program.execute(),
    "progress": lambda program: program.execute(progress=iter),
    "enqueue": lambda program: program.enqueue(pl.Stream(program.engine), {}),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGALRM])
def test_an_interrupt_after_any_step_leaves_the_states_alike(engine, monkeypatch, way, number):
    monkeypatch.setenv("PRIMLIB_RECORD", "0")
    g = graph.Graph()
    for name in NAMES:
        g.assign(name, g.state(name, (4,)) + 1)
    program, enqueue_all, steps_left = g.compile(engine), runner.enqueue_all, [0]

    def interrupted(stream, calls):
        for call in calls:
            enqueue_all(stream, [call])
            steps_left[0] -= 1
            if not steps_left[0]:
                signal.raise_signal(number)

    monkeypatch.setattr(runner, "enqueue_all", interrupted)
    before = signal.signal(number, signal.default_int_handler)
    try:
        for runs in range(1, len(NAMES) + 1):
            steps_left[0] = runs
            with pytest.raises(KeyboardInterrupt):
                way(program)
            assert [program.read(name)[0] for name in NAMES] == [runs] * len(NAMES)
            assert signal.getsignal(number) is signal.default_int_handler
    finally:
        signal.signal(number, before)
