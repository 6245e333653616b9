"""Layers that differ only in sizes start on one kernel, and their own kernels take over with the same bits."""

import itertools

import numpy as np
import pytest

import primlib as pl
from primlib import graph
from primlib.cl.driver import compiler
from primlib.graph.runtime import primitives
from primlib.planning import takeover
from primlib.planning.stand_ins import StandIn
from primlib.runtime.diskcache import DiskCache
from tests.support import opencl_engine

SHARED, OWN = ["cl:conv:shared_cpu"] * 2, ["cl:conv:direct_cpu"] * 2
X = np.random.default_rng(0).normal(size=(3, 16, 2, 2)).astype("f4")
_unused_widths = itertools.count(17)


@pytest.fixture
def compile_network(tmp_path, monkeypatch):
    """Compiles two convolutions that neither this process nor its disk cache has kernels for."""
    monkeypatch.setenv("PRIMLIB_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("PRIMLIB_PLAN_CACHE", "1")
    monkeypatch.setattr(primitives, "MIN_STEPS", 2)
    monkeypatch.setattr(takeover, "RUNS_BEFORE_TRIAL", 3)
    engine, width, rng = opencl_engine("cpu"), next(_unused_widths), np.random.default_rng(1)
    # The process has one compiler for the device, which an earlier test may have made with the user's cache.
    monkeypatch.setattr(engine.backend.compiler, "_disk", DiskCache(compiler.FORMAT))
    weights = rng.normal(size=(width, 16, 1, 1)), rng.normal(size=(16, width, 1, 1))

    def compiled(batch=3, **options):
        g = graph.Graph()
        x = g.input("x", (batch, 2, 2, 16)).transpose([0, 3, 1, 2])
        g.output("y", graph.conv(graph.conv(x, weights[0]), weights[1]).transpose([0, 2, 3, 1]))
        return g.compile(engine, **options)

    return compiled


def answer(program, batch=3):
    return program.run({"x": X[:batch].transpose(0, 2, 3, 1)})["y"].tobytes()


def convolutions(program):
    return [own for own in program._binding.primitives if isinstance(own.pd.op, pl.ConvForward)]


def names(program):
    return [own.impl_name for own in convolutions(program)]


def test_own_kernels_take_over_in_the_background_and_a_later_program_starts_on_them(compile_network):
    program = compile_network()
    first = answer(program)
    assert names(program) == SHARED and len({own.source for own in convolutions(program)}) == 1
    assert [answer(program), answer(program)] == [first, first]
    assert names(program) == SHARED
    program._binding.finish_trials()
    assert (answer(program), names(program)) == (first, OWN)
    later = compile_network()
    assert (answer(later), names(later)) == (first, OWN)


def test_runs_at_any_batch_count_and_a_new_batch_finds_the_own_kernels(compile_network):
    program = compile_network(pl.Dim("batch"))
    for batch in 1, 2, 3:
        before = answer(program, batch)
        assert names(program) == SHARED
    program._binding.finish_trials()
    assert (answer(program), names(program)) == (before, OWN)
    program.run({"x": np.ones((5, 2, 2, 16))})
    assert names(program) == OWN


def test_a_handover_that_fails_is_not_tried_again(compile_network, monkeypatch):
    attempts = []

    def fail(stand_in):
        attempts.append(stand_in)
        raise pl.DeviceError("the disk is full")

    monkeypatch.setattr(StandIn, "successor", fail)
    program = compile_network()
    first = answer(program)
    for _ in range(5):
        assert answer(program) == first
        program._binding.finish_trials()
    assert (names(program), len(attempts)) == (SHARED, 2)


def test_prepare_waits_for_the_own_kernels(compile_network):
    program = compile_network()
    first = answer(program)
    assert names(program) == SHARED
    program.prepare()
    assert names(program) == OWN and all(own.ready for own in convolutions(program))
    assert answer(program) == first


@pytest.mark.parametrize("why", ["exact", "compiled folder", "few steps"])
def test_some_programs_have_no_stand_ins(compile_network, monkeypatch, why):
    if why == "compiled folder":
        monkeypatch.setattr(opencl_engine("cpu").backend, "may_compile_ahead", False)
    if why == "few steps":
        monkeypatch.setattr(primitives, "MIN_STEPS", 3)
    program = compile_network(exact=why == "exact")
    assert [own.impl_name for own in program._runner.prepared.primitives if "conv" in own.impl_name] == OWN
