"""A program's steps share one launch on PoCL, and give the bits that separate launches give."""

import contextlib
import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import primlib as pl
from primlib import graph
from primlib.cl import early_calls
from primlib.cl.driver import command_buffer, recording, shared_launch
from primlib.cl.driver.opencl import cl
from primlib.cl.plan import Launch, Tensor
from primlib.planning.bound import BoundCall, bind_all
from primlib.planning.replay import Replay, prepare_recording
from tests.cl import handwritten

LAYERS = 6
WIDTH = 64
X = np.random.default_rng(0).standard_normal((40, WIDTH), "f4")


def network(engine, rows=40):
    rng = np.random.default_rng(1)
    g = graph.Graph()
    x = g.input("x", (rows, WIDTH))
    for _ in range(LAYERS):
        x = graph.softmax(graph.relu(x @ (8 * rng.standard_normal((WIDTH, WIDTH), "f4"))))
    g.output("y", x)
    return g.compile(engine)


def counters(engine, count):
    g = graph.Graph()
    for number in range(count):
        g.assign(f"s{number}", g.state(f"s{number}", (4,)) + 1)
    return g.compile(engine)


def recorded(program, inputs=None):
    """Run until the program is recorded, and return the results of its first run, which has separate launches."""
    first = program.run(inputs)
    program.prepare()
    for _ in range(2):
        program.run(inputs)
    assert "share a launch" in str(program)
    return first


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that replays launch from now on."""
    names, enqueue = [], cl.enqueue_nd_range_kernel

    def noting(queue, kernel, *sizes):
        names.append(kernel.function_name)
        return enqueue(queue, kernel, *sizes)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", noting)
    return names


@pytest.mark.parametrize("threads", [1, 2, 3, 37])
def test_any_number_of_threads_gives_the_bits_of_separate_launches(pocl, monkeypatch, launches, threads):
    monkeypatch.setattr(pocl.backend.recorder, "threads", threads)
    program = network(pocl)
    other = program.run({"x": -X})["y"]
    expected = recorded(program, {"x": X})["y"]
    launches.clear()
    for _ in range(10):
        assert_array_equal(program.run({"x": -X})["y"], other)
        assert_array_equal(program.run({"x": X})["y"], expected)
    assert launches == ["scheduler"] * 20
    assert f"steps that share a launch: 1 to {2 * LAYERS}\n" in str(program)


def test_the_launch_ends_on_a_device_that_runs_one_work_group_at_a_time(pocl, monkeypatch):
    engine = pl.Engine("opencl-cpu", threads=1)
    monkeypatch.setattr(engine.backend.recorder, "threads", 4)
    program = counters(engine, 3)
    recorded(program)
    assert [program.read(name)[0] for name in program.state] == [3, 3, 3]


def affinities():
    found = {}
    for thread in map(int, os.listdir("/proc/self/task")):
        with contextlib.suppress(ProcessLookupError):
            found[thread] = os.sched_getaffinity(thread)
    return found


def test_beside_a_busy_process_the_bits_stay_and_threads_get_their_cores_back(pocl):
    program, x = network(pocl, pl.Dim("rows")), np.tile(X, (100, 1))
    expected = recorded(program, {"x": x})["y"]
    before = affinities()
    with subprocess.Popen([sys.executable, "-S", "-c", "for _ in range(10**9): pass"]) as busy:
        try:
            os.sched_setaffinity(busy.pid, {max(os.sched_getaffinity(0))})
            for _ in range(25):
                assert_array_equal(program.run({"x": x})["y"], expected)
                assert all(before.get(thread, cores) == cores for thread, cores in affinities().items())
        finally:
            busy.kill()


# Each work-group changes its own element, by way of one that another wrote in the step before.
STIR = """
const size_t count = get_num_groups(0) * get_num_groups(1) * get_num_groups(2);
const size_t own = (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0);
dst[own] += (src[count - 1 - own] * 3 + salt) % 1001;
"""


@settings(max_examples=30)
@given(st.lists(st.tuples(*[st.integers(1, 9)] * 3), min_size=2, max_size=12), st.integers(1, 5))
def test_each_work_group_runs_once_and_after_the_steps_before_it(pocl, grids, threads):
    desc = pl.MemoryDesc((9**3,), "s32")
    arrays = [np.arange(desc.size, dtype="i4"), np.zeros(desc.size, "i4")]
    memories = [pl.Memory.from_numpy(array, pocl) for array in arrays]
    tensors = Tensor("src", desc), Tensor("dst", desc, writes=True)
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pocl.backend.recorder, "threads", threads)
        for step, grid in enumerate(grids):
            launch = Launch(handwritten.TEMPLATE, STIR, tensors, grid, (1, 1, 1), {"salt": step})
            handwritten.install(patch, only=[handwritten.plan(launch, desc=desc)])
            primitive = pl.Primitive(pl.PrimitiveDesc(pocl, pl.EltwiseForward(desc, desc, algorithm="relu")))
            calls.append(BoundCall(primitive, {"src": memories[step % 2], "dst": memories[1 - step % 2]}))
        replay, stream = Replay(calls), pl.Stream(pocl)
        prepare_recording([call.primitive for call in calls])
        replay.enqueue(stream)
        stream.wait()
        bind_all(calls)
        assert replay.try_to_record()
    assert replay.shared == [range(len(grids))]
    for _ in range(3):
        replay.enqueue(stream)
    for step, grid in list(enumerate(grids)) * 4:
        count = np.prod(grid)
        arrays[1 - step % 2][:count] += (arrays[step % 2][:count][::-1] * 3 + step) % 1001
    for memory, array in zip(memories, arrays):
        assert_array_equal(memory.to_numpy(), array)


def test_a_waiting_thread_makes_early_calls_of_its_next_work_group(pocl, monkeypatch):
    """The device runs one thread at a time, so the first waits for the other's share, and then takes it."""
    engine = pl.Engine("opencl-cpu", threads=1)
    monkeypatch.setattr(engine.backend.recorder, "threads", 2)
    counting = f"{early_calls.DECLARATION}\nif (early_call) dst[2 + get_group_id(0)] += 1; else dst[i] += 1;"
    tensors = Tensor("src", handwritten.DESC), Tensor("dst", handwritten.DESC, writes=True)
    launch = Launch(handwritten.TEMPLATE, counting, tensors, (2, 1, 1), (1, 1, 1))
    handwritten.install(monkeypatch, only=[handwritten.plan(launch, launch)])
    primitive = pl.Primitive(pl.PrimitiveDesc(engine, handwritten.copy_op()))
    src, dst = (pl.Memory.from_numpy(np.zeros(64), engine) for _ in range(2))
    replay, stream = Replay([BoundCall(primitive, {"src": src, "dst": dst})]), pl.Stream(engine)
    prepare_recording([primitive])
    replay.enqueue(stream)
    assert list(dst.to_numpy()[:4]) == [2, 2, 0, 0]
    bind_all(replay.calls)
    assert replay.try_to_record()
    replay.enqueue(stream)
    counts = dst.to_numpy()
    assert (list(counts[:2]), sorted(counts[2:4])) == ([4, 4], [1, shared_launch.BRIEF_ROUNDS])


def test_early_calls_of_products_change_no_bit(pocl, monkeypatch):
    monkeypatch.setattr(pocl.backend.recorder, "threads", 3)
    g = graph.Graph()
    x = g.input("x", (1, WIDTH))
    for _ in range(LAYERS):
        x = x + graph.linear(graph.rms_norm(x, X[0]), graph.quantize(g, np.resize(X, (WIDTH, WIDTH))))
    g.output("y", x)
    program = g.compile(pocl)
    expected = recorded(program, {"x": X[:1]})["y"]
    assert_array_equal(program.run({"x": X[:1]})["y"], expected)


def test_a_kernel_with_a_larger_group_keeps_its_own_launch(pocl, monkeypatch, launches):
    small, large = (handwritten.launch("dst[i] += src[63 - i];", group=size, grid=64 // size) for size in (1, 16))
    handwritten.install(monkeypatch, only=[handwritten.plan(small, small, large, small, small, small)])
    primitive = pl.Primitive(pl.PrimitiveDesc(pocl, handwritten.copy_op()))
    src, dst = (pl.Memory.from_numpy(values, pocl) for values in (handwritten.VALUES, np.zeros(64)))
    replay, stream = Replay([BoundCall(primitive, {"src": src, "dst": dst})]), pl.Stream(pocl)
    prepare_recording([primitive])
    replay.enqueue(stream)
    stream.wait()
    bind_all(replay.calls)
    assert replay.try_to_record()
    replay.enqueue(stream)
    assert launches == ["scheduler", "handwritten", "scheduler"]
    assert_array_equal(dst.to_numpy(), 12 * handwritten.VALUES[::-1])


def test_more_buffers_than_a_launch_takes_are_split_between_two(pocl, launches):
    program = counters(pocl, shared_launch.MAX_BUFFERS + 5)
    recorded(program)
    launches.clear()
    program.run()
    assert launches == ["scheduler"] * 2
    assert {program.read(name)[0] for name in program.state} == {4}


def test_no_run_waits_for_the_recording_which_takes_over_by_itself(pocl, monkeypatch):
    jobs = []
    monkeypatch.setattr(recording, "start_thread", lambda job, name: jobs.append(job) or True)
    backend = pocl.backend
    fresh = recording.OpenCLRecorder(backend.context, backend.handle, backend.compiler, backend.device, lambda: True)
    monkeypatch.setattr(backend, "recorder", fresh)
    program = network(pocl)
    for _, built in backend.compiler.programs():
        monkeypatch.setattr(built, "task", None)
    expected = program.run({"x": X})["y"]
    assert not jobs
    for _ in range(3):
        assert_array_equal(program.run({"x": X})["y"], expected)
    assert "share a launch" not in str(program)
    jobs[0]()
    assert_array_equal(program.run({"x": X})["y"], expected)
    assert "share a launch" in str(program)


def test_a_new_size_compiles_nothing(pocl):
    program = network(pocl, pl.Dim("rows"))
    recorded(program, {"x": X})
    before = len(pocl.backend.compiler.programs())
    expected = recorded(program, {"x": X[:37]})["y"]
    assert_array_equal(program.run({"x": X[:37]})["y"], expected)
    assert "steps that share a launch at rows=37: 1 to" in str(program)
    assert len(pocl.backend.compiler.programs()) <= before


def test_steps_whose_memories_keep_changing_stay_in_the_launch(pocl, launches):
    program, stream = network(pocl), pl.Stream(pocl)
    inputs = [X * scale for scale in range(1, 7)]
    expected = [program.run({"x": x})["y"] for x in inputs]
    recorded(program, {"x": X})
    together = pl.Memory.from_numpy(np.array(inputs), pocl)
    views = [together.view(pl.MemoryDesc(X.shape), number * X.nbytes) for number in range(len(inputs))]
    gate = cl.UserEvent(pocl.backend.context)  # so that every run is queued before the first starts
    cl.enqueue_barrier(stream.queue.handle, [gate])
    launches.clear()
    try:
        results = [program.enqueue(stream, {"x": pl.Memory.from_numpy(x, pocl)})["y"] for x in inputs]
        results += [program.enqueue(stream, {"x": view})["y"] for view in views]
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_array_equal([result.to_numpy() for result in results], expected * 2)
    assert launches == ["scheduler"] * len(results)
    assert_array_equal(program.run({"x": inputs[1]})["y"], expected[1])


def test_on_a_gpu_steps_whose_memories_keep_changing_leave_the_recording(pocl, gpu_family):
    g = graph.Graph()
    g.output("y", graph.softmax(g.input("x", X.shape)))
    program, stream = g.compile(gpu_family), pl.Stream(gpu_family)
    inputs = [X * scale for scale in range(1, 7)]
    expected = [program.run({"x": x})["y"] for x in inputs]
    results = [program.enqueue(stream, {"x": pl.Memory.from_numpy(x, gpu_family)})["y"] for x in inputs]
    assert_array_equal([result.to_numpy() for result in results], expected)


def test_threads_with_their_own_programs_and_with_one_in_common(pocl):
    common = network(pocl)
    expected = recorded(common, {"x": X})["y"]

    def work(_):
        own = network(pocl)
        return [program.run({"x": X})["y"] for program in [own, common] * 10]

    with ThreadPoolExecutor(4) as pool:
        for results in pool.map(work, range(4)):
            assert_array_equal(results, [expected] * 20)


@pytest.mark.parametrize("states", [3, shared_launch.MAX_BUFFERS + 5], ids=["one launch", "two launches"])
def test_an_interrupt_after_a_launch_leaves_the_states_alike(pocl, monkeypatch, states):
    program = counters(pocl, states)
    recorded(program)
    enqueue = cl.enqueue_nd_range_kernel

    def interrupted(*arguments):
        event = enqueue(*arguments)
        signal.raise_signal(signal.SIGINT)
        return event

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cl, "enqueue_nd_range_kernel", interrupted)
        program.execute()
    assert {program.read(name)[0] for name in program.state} == {4}
    program.execute()
    assert {program.read(name)[0] for name in program.state} == {5}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_an_error_and_the_parent_goes_on(pocl):
    program = counters(pocl, 3)
    recorded(program)
    child = os.fork()
    if not child:
        signal.alarm(20)
        try:
            program.execute()
        except pl.DeviceError:
            os._exit(7)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    program.execute()
    assert program.read("s2")[0] == 4


def test_the_kernels_of_a_dropped_program_stay_until_its_launch_has_run(pocl, held_stream):
    stream, release = held_stream
    program, x, y = network(pocl), pl.Memory.from_numpy(X, pocl), pl.Memory(pl.MemoryDesc(X.shape), pocl)
    expected = recorded(program, {"x": X})["y"]
    program.enqueue(stream, {"x": x}, {"y": y})
    replay = program._runner.binding({}).replay
    replay._sections = None  # as when the memories change
    gc.collect()
    shared_launch._release_finished()
    assert len(shared_launch._dropped) == 1
    release()
    assert_array_equal(y.to_numpy(), expected)
    stream.wait()
    shared_launch._release_finished()
    assert not shared_launch._dropped


def test_the_variable_turns_recordings_off(pocl, monkeypatch):
    monkeypatch.setenv("PRIMLIB_RECORD", "0")
    program = counters(pocl, 3)
    program.prepare()
    for _ in range(3):
        program.run()
    assert "share a launch" not in str(program)


def test_the_gpu_family_repeats_a_program_from_a_command_buffer(pocl, gpu_family, launches):
    program = counters(gpu_family, 3)
    program.run()
    program.prepare()
    for _ in range(3):
        program.run()
    launches.clear()
    program.run()
    has_extension = command_buffer.EXTENSION in gpu_family.backend.device.extensions
    assert len(launches) == (0 if has_extension else 3)
    stream = pl.Stream(gpu_family)
    for _ in range(50):  # most of these find the last run pending
        program.enqueue(stream, {})
    assert [program.read(name)[0] for name in program.state] == [55] * 3


def test_a_command_buffer_that_is_dropped_while_it_is_pending_still_runs(pocl, gpu_family):
    program, stream = counters(gpu_family, 3), pl.Stream(gpu_family)
    program.run()
    program.prepare()
    for _ in range(4):
        program.enqueue(stream, {})
        stream.wait()
    gate = cl.UserEvent(gpu_family.backend.context)
    cl.enqueue_barrier(stream.queue.handle, [gate])
    program.enqueue(stream, {})
    program._runner.release()
    gc.collect()
    gate.set_status(cl.command_execution_status.COMPLETE)
    assert [program.read(name)[0] for name in program.state] == [6] * 3
