"""Launching: scratch, refusals and their fallback, threads and lifetimes."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.cl.driver.opencl import cl
from primlib.errors import Refused
from primlib.interop import opencl
from tests.cl.handwritten import (
    DESC,
    SIZE,
    VALUES,
    copy_op,
    execute,
    finish_compiling,
    install,
    launch,
    plan,
    through_scratch,
)

DOUBLE = "dst[i] = 2 * src[i];"
TOO_WIDE = launch(DOUBLE, group=1 << 20)
TOO_MUCH_LOCAL = launch(
    "local float t[1 << 26]; t[(int)src[i]] = 1; barrier(CLK_LOCAL_MEM_FENCE); dst[i] = t[(int)src[63 - i]];"
)


@pytest.fixture
def primitive(cpu_family, monkeypatch):
    def make(attr=None, impl=None, **implementations):
        install(monkeypatch, **implementations)
        return pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op(), attr, impl=impl))

    return make


@pytest.mark.parametrize("refused", [TOO_WIDE, TOO_MUCH_LOCAL], ids=["work-items", "local memory"])
def test_a_refused_plan_gives_way_to_the_next_smaller_one(primitive, refused):
    doubling = primitive(first=[plan(refused), plan(DOUBLE)], second=[plan("dst[i] = 0;")])
    assert_array_equal(execute(doubling), 2 * VALUES)
    assert doubling.impl_name == "first"


def test_the_next_implementation_with_the_same_descs_follows(primitive, monkeypatch, capsys):
    other = pl.MemoryDesc((SIZE,), strides=(2,))
    doubling = primitive(first=[plan(TOO_WIDE)], other=[plan("dst[i] = 0;", desc=other)], last=[plan(DOUBLE)])
    monkeypatch.setenv("PRIMLIB_VERBOSE", "dispatch")
    for _ in range(2):
        assert_array_equal(execute(doubling), 2 * VALUES)
    assert (doubling.impl_name, doubling.pd.impl_name) == ("last", "first")
    assert doubling.pd.descs == {"src": DESC, "dst": DESC}
    assert "reqd_work_group_size(64, 1, 1)" in doubling.source
    assert capsys.readouterr().err.count("first falls back to a plan of last") == 1


@pytest.mark.parametrize(
    "log",
    [
        "ptxas error   : Entry function 'k' uses too much shared data (0x10004 bytes, 0xc000 max)",
        "error: local memory (131072) exceeds limit (65536) in function 'k'",
    ],
)
def test_a_build_that_fails_for_resources_falls_back(primitive, log):
    doubling = primitive(first=[plan(f'#error "{log}"')], last=[plan(DOUBLE)])
    assert_array_equal(execute(doubling), 2 * VALUES)
    assert doubling.impl_name == "last"


def test_any_other_failed_build_without_a_fallback_is_an_error_with_the_log(primitive):
    broken = primitive(impl="first", first=[plan("dst[i] = no_such_name;")], last=[plan(DOUBLE)])
    with pytest.raises(pl.DeviceError, match=r"(?s)building handwritten.*no_such_name") as caught:
        execute(broken)
    assert not isinstance(caught.value, Refused)
    assert broken.impl_name == "first"


@pytest.mark.parametrize("impl", ["first", None], ids=["forced", "nothing left"])
def test_a_refusal_without_a_fallback_raises_every_time(primitive, impl):
    refused = primitive(impl=impl, first=[plan(TOO_WIDE)], last=[plan(DOUBLE if impl else TOO_WIDE)])
    for _ in range(2):
        with pytest.raises(pl.DeviceError, match="launching handwritten"):
            execute(refused)


def test_a_half_run_plan_is_replaced_only_if_it_spoiled_no_input(primitive, cpu_family):
    plans = {"first": [plan(DOUBLE, TOO_WIDE)], "last": [plan(DOUBLE)]}
    assert_array_equal(execute(primitive(**plans)), 2 * VALUES)
    memory = pl.Memory.from_numpy(VALUES, cpu_family)
    with pytest.raises(pl.DeviceError, match="launching"):
        primitive(**plans).execute(pl.Stream(cpu_family), src=memory, dst=memory)
    with pytest.raises(pl.DeviceError, match="launching"):
        execute(primitive(pl.Attr(post_ops=[pl.PostSum()]), **plans))


def test_nothing_runs_until_the_whole_plan_is_built(primitive, cpu_family):
    memory = pl.Memory.from_numpy(VALUES, cpu_family)
    doubling = primitive(first=[plan(DOUBLE, TOO_MUCH_LOCAL)], last=[plan(DOUBLE)])
    doubling.execute(pl.Stream(cpu_family), src=memory, dst=memory)
    assert_array_equal(memory.to_numpy(), 2 * VALUES)


def test_a_given_scratchpad_is_the_one_used(primitive, cpu_family):
    reversing = primitive(only=[through_scratch(64)])
    assert reversing.pd.scratchpad_size == 64 + DESC.nbytes
    whole = pl.Memory.from_numpy(np.zeros(512, "u1"), cpu_family)
    assert_array_equal(execute(reversing, scratchpad=whole.view(pl.MemoryDesc((320,), "u8"), 128)), 2 * VALUES[::-1])
    assert_array_equal(whole.to_numpy().view("f4"), np.pad(VALUES, (48, 16)))


def test_a_fallback_that_needs_more_scratch_takes_the_streams(primitive, cpu_family):
    reversing = primitive(first=[plan(TOO_WIDE)], last=[through_scratch(64)])
    small = pl.Memory.from_numpy(np.zeros(16, "u1"), cpu_family)
    assert_array_equal(execute(reversing, scratchpad=small), 2 * VALUES[::-1])
    assert not small.to_numpy().any()


@pytest.mark.parametrize(
    ("desc", "offset", "message"),
    [
        (pl.MemoryDesc((319,), "u8"), 512, "needs 320 dense bytes"),
        (pl.MemoryDesc((200,), "u8", strides=(2,)), 512, "needs 320 dense bytes"),
        (pl.MemoryDesc((320,), "u8"), 516, "starts 4 bytes past a multiple of 64"),
        (pl.MemoryDesc((320,), "u8"), 192, "scratchpad overlaps src"),
    ],
)
def test_a_bad_scratchpad_is_refused(primitive, cpu_family, desc, offset, message):
    whole, dst = pl.Memory(pl.MemoryDesc((1024,), "u8"), cpu_family), pl.Memory(DESC, cpu_family)
    with pytest.raises(pl.InvalidArgument, match=message):
        primitive(only=[through_scratch(64)]).execute(
            pl.Stream(cpu_family), src=whole.view(DESC), dst=dst, scratchpad=whole.view(desc, offset)
        )


def test_only_the_first_execution_allocates_or_builds(primitive, cpu_family, monkeypatch):
    reversing, stream = primitive(only=[through_scratch(64)]), pl.Stream(cpu_family)
    src, dst, other = (pl.Memory.from_numpy(VALUES, cpu_family) for _ in range(3))
    reversing.execute(stream, src=src, dst=dst)
    for name in ("Buffer", "Kernel"):
        monkeypatch.setattr(cl, name, None)
    reversing.execute(stream, src=dst, dst=other)
    assert_array_equal(other.to_numpy(), 4 * VALUES)


@pytest.mark.parametrize("shares_stream", [True, False])
def test_threads_share_a_primitive_that_uses_scratch(primitive, cpu_family, shares_stream):
    reversing, common = primitive(first=[plan(TOO_WIDE)], last=[through_scratch(64)]), pl.Stream(cpu_family)

    def work(number):
        stream = common if shares_stream else pl.Stream(cpu_family)
        src, dst = pl.Memory.from_numpy(VALUES + number, cpu_family), pl.Memory(DESC, cpu_family)
        for _ in range(100):
            reversing.execute(stream, src=src, dst=dst)
            src, dst = dst, src
        return src.to_numpy()

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(work, range(4))), [(VALUES + number) * 2.0**100 for number in range(4)])


def test_queued_work_outlives_its_primitive_and_inputs(primitive, cpu_family, held_stream):
    stream, release = held_stream
    src, dst = pl.Memory.from_numpy(VALUES, cpu_family), pl.Memory(DESC, cpu_family)
    primitive(only=[through_scratch(64)]).execute(stream, src=src, dst=dst)  # it returns, so it is asynchronous
    watch = weakref.ref(src)
    del src
    gc.collect()
    assert watch() is None
    clutter = [pl.Memory.from_numpy(-VALUES, cpu_family) for _ in range(8)]
    release()
    assert_array_equal(dst.to_numpy(), 2 * VALUES[::-1])
    assert_array_equal(clutter[0].to_numpy(), -VALUES)


@pytest.mark.parametrize("access", ["write src", "read dst", "drop shared src", "drop the user's src"])
def test_host_access_waits_for_queued_work(primitive, cpu_family, held_stream, access):
    stream, release = held_stream
    memories = {"src": pl.Memory.from_numpy(VALUES.copy(), cpu_family, copy="shared" not in access)}
    if "user" in access:
        flags = cl.mem_flags.USE_HOST_PTR
        memories["src"] = opencl.memory(cl.Buffer(cpu_family.backend.context, flags, hostbuf=VALUES.copy()), DESC)
    dst = pl.Memory(DESC, cpu_family)
    primitive(only=[plan(DOUBLE)]).execute(stream, dst=dst, **memories)
    actions = {"write src": lambda: memories["src"].write(-VALUES), "read dst": dst.to_numpy}
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(actions.get(access, memories.clear))
        early = wait([pending], timeout=0.1).done
        release()
        pending.result()
    assert not early
    assert_array_equal(dst.to_numpy(), 2 * VALUES)


def test_executions_and_streams_leave_nothing_behind(primitive, cpu_family):
    reversing = primitive(only=[through_scratch(64)])
    src, dst = pl.Memory.from_numpy(VALUES, cpu_family), pl.Memory(DESC, cpu_family)

    def objects_after(rounds):
        for _ in range(rounds):
            reversing.execute(stream := pl.Stream(cpu_family), src=src, dst=dst)
            stream.wait()
        gc.collect()
        return len(gc.get_objects())

    finish_compiling()
    before = objects_after(5)
    assert objects_after(500) - before < 250


def test_a_misaligned_view_gets_a_build_that_assumes_nothing(gpu_family):
    desc = pl.MemoryDesc((1024,))
    squaring = pl.Primitive(pl.PrimitiveDesc(gpu_family, pl.EltwiseForward(desc, algorithm="square")))
    values, stream = np.arange(1040, dtype="f4"), pl.Stream(gpu_family)
    whole, dst = pl.Memory.from_numpy(values, gpu_family), pl.Memory(desc, gpu_family)
    [kernel] = squaring.executable._kernels
    for first, needs_second_build in [(16, False), (1, True), (0, True), (3, True)]:
        squaring.execute(stream, src=whole.view(desc, 4 * first), dst=dst)
        assert_array_equal(dst.to_numpy(), values[first : first + 1024] ** 2)
        assert (kernel._unaligned is not None) == needs_second_build
