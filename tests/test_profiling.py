"""Kernel times and listings, the verbose line, and what a DeviceError carries."""

import pickle
import re
import uuid

import pytest

import primlib as pl
from primlib.cl.driver.opencl import cl
from tests.cl.handwritten import DESC, VALUES, copy_op, execute, install, launch, plan

DOUBLE = "dst[i] = 2 * src[i];"
THROUGH_LOCAL = "local float t[64]; t[i] = src[i]; barrier(CLK_LOCAL_MEM_FENCE); dst[i] = t[63 - i];"


@pytest.fixture
def primitive(cpu_family, monkeypatch):
    def make(**implementations):
        install(monkeypatch, **implementations)
        return pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op()))

    return make


def test_a_stream_gives_each_kernels_time_once(primitive, cpu_family):
    two, one = primitive(only=[plan(DOUBLE, THROUGH_LOCAL)]), primitive(only=[plan(DOUBLE)])
    stream, src = pl.Stream(cpu_family, profile=True), pl.Memory.from_numpy(VALUES, cpu_family)
    for each in (two, one):
        each.execute(stream, src=src, dst=(dst := pl.Memory(DESC, cpu_family)))
    timings = stream.timings()
    assert [(t.primitive, t.kernel) for t in timings] == [(each, "handwritten") for each in (two, two, one)]
    times = dst.buffer._last_use[stream.queue].profile
    assert timings[-1].ms == pytest.approx((times.end - times.start) / 1e6) and stream.timings() == []


def test_the_reference_is_timed_too_but_only_if_asked():
    engine = pl.Engine("cpu")
    relu, stream = pl.Primitive(pl.PrimitiveDesc(engine, copy_op())), pl.Stream(engine, profile=True)
    relu.execute(stream, src=(memory := pl.Memory.from_numpy(VALUES, engine)), dst=memory)
    assert [timing.kernel for timing in stream.timings()] == ["numpy"] and relu.kernels == ()
    with pytest.raises(pl.InvalidArgument, match="create it with profile=True"):
        pl.Stream(engine).timings()


def test_a_primitive_lists_its_kernels_and_the_origin_of_its_plan(primitive):
    doubling = primitive(
        only=[plan(launch(DOUBLE, group=1 << 20)), plan(launch(DOUBLE, grid=4, group=16), THROUGH_LOCAL)]
    )
    assert doubling.plan.origin == "heuristic"
    execute(doubling)
    listed = [(kernel.global_size, kernel.local_size, kernel.local_memory) for kernel in doubling.kernels]
    assert listed == [((64,), (16,), 0), ((64,), (64,), 256)] and doubling.plan.origin == "fallback"
    assert re.fullmatch(
        r"handwritten: 64 work-items in groups of 16, 0 bytes local, \d+ private", str(doubling.kernels[0])
    )


def test_the_verbose_line_tells_a_compile_from_a_cache_hit(primitive, monkeypatch, capsys):
    monkeypatch.setenv("PRIMLIB_VERBOSE", "profile")
    new = plan(f"{DOUBLE} // {uuid.uuid4()}")
    first = primitive(only=[new])
    for each in (first, first, primitive(only=[new])):
        assert (execute(each) == 2 * VALUES).all()
    line = r"primlib:profile: only, plan default \(heuristic\), (.*), device \d+\.\d+ ms, bench --eltwise 64\n"
    assert re.fullmatch(r"compiled in \d+ ms,cache hit,cache hit", ",".join(re.findall(line, capsys.readouterr().err)))


@pytest.mark.parametrize(
    ("broken", "code", "log"),
    [
        (launch("dst[i] = unheard_of;"), cl.status_code.BUILD_PROGRAM_FAILURE, "unheard_of"),
        (launch(DOUBLE, group=1 << 20), cl.status_code.INVALID_WORK_GROUP_SIZE, ""),
    ],
)
def test_a_device_error_carries_what_a_report_needs(primitive, broken, code, log):
    failing = primitive(mine=[plan(broken)])
    with pytest.raises(pl.DeviceError) as caught:
        execute(failing)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, error.impl, error.source) == (code, "mine", failing.source) and log in error.build_log
