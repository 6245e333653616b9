"""Bound calls: replay, rebinding, and what their memories know of the queued work."""

import uuid
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.cl.driver.executable import Kernel
from primlib.cl.driver.opencl import cl
from primlib.planning.bound import BoundCall, enqueue_all
from tests.cl.handwritten import DESC, VALUES, copy_op, install, launch, plan, through_scratch

DOUBLE = "dst[i] = 2 * src[i];"


@pytest.fixture
def primitive(cpu_family, monkeypatch):
    def make(**implementations):
        install(monkeypatch, **implementations)
        return pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op()))

    return make


def memories(engine, count):
    return [pl.Memory.from_numpy(VALUES, engine) for _ in range(count)]


def replaying(call):
    """The call, after the run that lets it replay from then on."""
    stream = pl.Stream(call.primitive.pd.engine)
    call.enqueue(stream)
    stream.wait()
    return call


def squaring(engine, desc=DESC):
    return pl.Primitive(pl.PrimitiveDesc(engine, pl.EltwiseForward(desc, algorithm="square")))


def test_calls_run_in_order_on_any_stream_and_follow_their_memories(engine):
    square = squaring(engine)
    x, y, z, other = memories(engine, 4)
    calls = [BoundCall(square, {"src": x, "dst": y}), BoundCall(square, {"src": y, "dst": z})]
    for values in (VALUES % 3, VALUES % 5, VALUES % 7):
        x.write(values)
        enqueue_all(pl.Stream(engine), calls)
        assert_array_equal(z.to_numpy(), values**4)
    calls[0].rebind({"src": other})
    enqueue_all(pl.Stream(engine), calls)
    assert_array_equal(z.to_numpy(), VALUES**4)
    assert calls[0].memories == {"src": other, "dst": y}


def test_a_replay_passes_no_arguments_even_after_a_rebind(primitive, cpu_family, monkeypatch):
    src, dst = memories(cpu_family, 2)
    scratch = pl.Memory(pl.MemoryDesc((320,), "u8"), cpu_family)
    call = replaying(BoundCall(primitive(only=[through_scratch(64)]), {"src": src, "dst": dst, "scratchpad": scratch}))
    stream = pl.Stream(cpu_family)
    monkeypatch.setattr(Kernel, "enqueue", None)
    call.enqueue(stream)
    monkeypatch.setattr(cl, "Kernel", None)
    whole = pl.Memory.from_numpy(np.arange(70, dtype="f4"), cpu_family)
    call.rebind({"src": whole.view(DESC, 12)})
    call.enqueue(stream)
    assert_array_equal(dst.to_numpy(), 2 * (VALUES + 3)[::-1])


@pytest.mark.parametrize("supplies_scratch", [True, False])
def test_a_call_keeps_its_own_arguments_and_its_place_in_the_order(primitive, cpu_family, supplies_scratch):
    reversing = primitive(only=[through_scratch(64)])
    doubling = primitive(only=[plan(DOUBLE)])
    src, middle, dst, other = memories(cpu_family, 4)
    scratch = {"scratchpad": pl.Memory(pl.MemoryDesc((320,), "u8"), cpu_family)} if supplies_scratch else {}
    first = replaying(BoundCall(doubling, {"src": src, "dst": middle}))
    second = replaying(BoundCall(reversing, {"src": middle, "dst": dst, **scratch}))
    stream = pl.Stream(cpu_family)
    enqueue_all(stream, [first, second])
    reversing.execute(stream, src=other, dst=src)
    enqueue_all(stream, [first, second])
    assert_array_equal(dst.to_numpy(), 8 * VALUES)


@pytest.mark.parametrize("access", ["write src", "read dst", "drop src"])
def test_host_access_waits_for_a_replay(primitive, cpu_family, held_stream, access):
    stream, release = held_stream
    first, dst = memories(cpu_family, 2)
    call = replaying(replaying(BoundCall(primitive(only=[plan(DOUBLE)]), {"src": first, "dst": dst})))
    shared = {"src": pl.Memory.from_numpy(VALUES + 1, cpu_family, copy=False)}
    call.rebind(shared)
    call.enqueue(stream)
    call.rebind({"src": first})
    actions = {"write src": lambda: shared["src"].write(-VALUES), "read dst": dst.to_numpy, "drop src": shared.clear}
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(actions[access])
        early = wait([pending], timeout=0.1).done
        release()
        pending.result()
    assert not early
    assert_array_equal(dst.to_numpy(), 2 * (VALUES + 1))


def test_a_new_kernel_is_enqueued_again_before_it_has_ever_run(primitive, cpu_family, held_stream):
    stream, release = held_stream
    [x] = memories(cpu_family, 1)
    call = BoundCall(primitive(only=[plan(f"{DOUBLE} // {uuid.uuid4()}")]), {"src": x, "dst": x})
    with ThreadPoolExecutor(1) as pool:
        enqueued = wait([pool.submit(enqueue_all, stream, [call] * 3)], timeout=60).done
        release()
    assert enqueued
    assert_array_equal(x.to_numpy(), 8 * VALUES)


def test_the_first_run_falls_back(primitive, cpu_family):
    doubling = primitive(first=[plan(launch(DOUBLE, group=1 << 20))], last=[plan(DOUBLE)])
    [x] = memories(cpu_family, 1)
    replaying(replaying(BoundCall(doubling, {"src": x, "dst": x})))
    assert doubling.impl_name == "last"
    assert_array_equal(x.to_numpy(), 4 * VALUES)


def test_rebinding_follows_the_alignment_of_a_view(gpu_family):
    desc = pl.MemoryDesc((1024,))
    values = np.arange(1040, dtype="f4")
    whole = pl.Memory.from_numpy(values, gpu_family)
    dst = pl.Memory(desc, gpu_family)
    square = squaring(gpu_family, desc)
    call = replaying(BoundCall(square, {"src": whole.view(desc), "dst": dst}))
    for first in (16, 1, 3, 0):
        call.rebind({"src": whole.view(desc, 4 * first)})
        replaying(replaying(call))
        assert_array_equal(dst.to_numpy(), values[first : first + 1024] ** 2)
        assert [kernel.call.aligned for kernel in call.bound.kernels] == [first % 16 == 0]


def test_rebinding_may_change_a_run_time_dim(engine):
    rows = pl.MemoryDesc((None, 4))
    copy = pl.Primitive(pl.PrimitiveDesc(engine, pl.Reorder(rows, rows)))
    call = None
    for count in (3, 5):
        values = VALUES[: 4 * count].reshape(count, 4)
        pair = {"src": pl.Memory.from_numpy(values, engine), "dst": pl.Memory.from_numpy(-values, engine)}
        call = call or BoundCall(copy, pair)
        call.rebind(pair)
        replaying(replaying(call))
        assert_array_equal(pair["dst"].to_numpy(), values)


def test_a_profiling_stream_times_a_bound_call(primitive, cpu_family):
    src, dst = memories(cpu_family, 2)
    call = replaying(replaying(BoundCall(primitive(only=[plan(DOUBLE)]), {"src": src, "dst": dst})))
    stream = pl.Stream(cpu_family, profile=True)
    call.enqueue(stream)
    assert [timing.primitive for timing in stream.timings()] == [call.primitive]


def test_bad_arguments_are_refused_and_change_nothing(cpu_family):
    src, dst = memories(cpu_family, 2)
    square = squaring(cpu_family)
    with pytest.raises(pl.InvalidArgument, match="dst is missing"):
        BoundCall(square, {"src": src})
    call = replaying(replaying(BoundCall(square, {"src": src, "dst": dst})))
    whole = pl.Memory(pl.MemoryDesc((65,)), cpu_family)
    for wrong, message in [
        ({"src": whole}, "src is 65:f32:a; the primitive needs 64:f32:a"),
        ({"bias": src}, "bias is unexpected"),
        ({"scratchpad": None}, "scratchpad has type NoneType"),
        ({"src": VALUES}, "src has type ndarray"),
        ({"src": whole.view(DESC), "dst": whole.view(DESC, 4)}, "dst overlaps src"),
    ]:
        with pytest.raises(pl.InvalidArgument, match=message):
            call.rebind(wrong)
    with pytest.raises(pl.InvalidArgument, match="stream is on <Engine cpu"):
        call.enqueue(pl.Stream(pl.Engine("cpu")))
    dst.write(-VALUES)
    replaying(call)
    assert_array_equal(dst.to_numpy(), VALUES**2)


def test_a_stream_runs_after_another_while_the_host_goes_on(primitive, cpu_family, held_stream):
    held, release = held_stream
    doubling = primitive(only=[plan(DOUBLE)])
    x, y, z = memories(cpu_family, 3)
    doubling.execute(held, src=x, dst=y)
    follower = pl.Stream(cpu_family)
    follower.run_after(held)
    doubling.execute(follower, src=y, dst=z)
    with ThreadPoolExecutor(1) as pool:
        early = wait([pool.submit(follower.wait)], timeout=0.2).done
        release()
    assert not early
    assert_array_equal(z.to_numpy(), 4 * VALUES)
    with pytest.raises(pl.InvalidArgument, match="other is on <Engine cpu"):
        follower.run_after(pl.Stream(pl.Engine("cpu")))
