"""Implementations of known speed: a test sets what each kernel takes, and no real clock is read."""

import re

import primlib as pl
from primlib.bench.run import timing
from primlib.cl import registry
from primlib.cl.plan import Plan
from primlib.planning.implementation import Implementation
from tests.cl.handwritten import DESC, launch

PROBLEM = "--engine=opencl-cpu --eltwise 64"
RIGHT, WRONG = "dst[i] = src[i] < 0 ? 0 : src[i];", "dst[i] = i == 5 ? 7 : src[i] < 0 ? 0 : src[i];"
_BURST = timing.Stopwatch._burst


def plan(ms, body=RIGHT):
    """Its label is its time."""
    return Plan({"src": DESC, "dst": DESC}, (launch(body),), f"{ms}ms")


def install(monkeypatch, **implementations):
    """Returns the labels of the bursts, in the order that they run."""
    listed = [Implementation(name, lambda *_, plans=plans: iter(plans)) for name, plans in implementations.items()]
    monkeypatch.setitem(registry.all_built_in(), pl.EltwiseForward, listed)
    bursts = []

    def burst(stopwatch, length):
        _BURST(stopwatch, 1)
        bursts.append(stopwatch._primitive.plan.label)
        return float(re.match("[0-9.]+", bursts[-1])[0])

    monkeypatch.setattr(timing.Stopwatch, "_burst", burst)
    return bursts
