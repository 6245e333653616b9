"""What only a GPU's driver brings about, on stand-ins: its order, its facts, queued copies and short launches."""

import dataclasses
import time
from types import SimpleNamespace

import numpy as np
import pytest

import primlib as pl
from primlib.cl import watchdog
from primlib.cl.calls import kernel_calls
from primlib.cl.driver import buffer, sharing, uploads
from primlib.cl.driver import opencl as driver
from primlib.cl.driver.opencl import cl
from primlib.cl.driver.probes import run_plan
from primlib.cl.profiles import PROFILES, profile_engine

M = pl.MemoryDesc


def listed(vendor, platform, integrated=False, kind=cl.device_type.GPU):
    platform = SimpleNamespace(name=platform)
    return SimpleNamespace(type=kind, vendor=vendor, vendor_id=0, platform=platform, host_unified_memory=integrated)


def test_a_card_comes_first_and_counts_once(monkeypatch):
    cpu = listed("GenuineIntel", "Portable Computing Language", True, cl.device_type.CPU)
    integrated = listed("Intel(R) Corporation", "Intel(R) OpenCL Graphics", integrated=True)
    under_mesa = listed("AMD", "rusticl")
    cards = [listed("Advanced Micro Devices, Inc.", "AMD Accelerated Parallel Processing") for _ in range(2)]
    ordered = sorted([cpu, integrated, under_mesa, *cards], key=driver._preference)
    assert list(map(id, ordered)) == list(map(id, [*cards, under_mesa, integrated, cpu]))
    monkeypatch.setattr(driver, "find_devices", lambda threads: ordered)
    assert driver.distinct_gpus() == [0, 1]
    del ordered[:3]
    assert driver.distinct_gpus() == [0]


@pytest.mark.parametrize(
    ("name", "number", "vendor"),
    [
        ("ARM", 0xA8670000, "arm"),
        ("QUALCOMM", 0x5143, "arm"),
        ("AMD", 0x1021C00, "amd"),
        ("Intel Inc.", 0x1024500, "intel"),
        ("Apple", 0x1027F00, "apple"),
        ("Microsoft", 0x10DE, "nvidia"),
        ("Armature", 1, "unknown"),
    ],
)
def test_a_vendor_goes_by_its_name(name, number, vendor):
    assert driver._vendor(SimpleNamespace(vendor=name, vendor_id=number)) == vendor


def test_build_options_follow_the_devices_arithmetic():
    assert PROFILES["h100"].build_options == "-cl-fp32-correctly-rounded-divide-sqrt"
    assert PROFILES["mali-g610"].build_options == ""  # with that option, its builds would fail
    assert dataclasses.replace(PROFILES["mali-g610"], has_fma=False).build_options == "-Dfma=mad"


def test_a_query_that_pyopencl_lacks_reaches_the_driver(cpu_family):
    handle = cpu_family.backend.handle
    assert driver._raw_info(handle, cl.device_info.NAME) == handle.name.encode() + b"\0"
    assert driver._raw_info(handle, 0x7FFF) == b""


@pytest.fixture
def queuing(cpu_family, monkeypatch):
    """An engine that queues its writes in small chunks, and the function that lets them start."""
    monkeypatch.setattr(buffer, "queues_uploads", lambda device: True)
    monkeypatch.setattr(uploads, "CHUNK_BYTES", 256)
    engine = sharing.engine(cl.Context([cpu_family.backend.handle]))
    pl.Memory.from_numpy(np.zeros(64 * uploads.CHUNKS, "f4"), engine).wait()  # mapping a chunk waits for the queue
    gate = cl.UserEvent(engine.backend.context)
    cl.enqueue_barrier(engine.backend.transfers.uploads._handle, [gate])

    def release():
        if gate.command_execution_status != cl.command_execution_status.COMPLETE:
            gate.set_status(cl.command_execution_status.COMPLETE)

    yield engine, release
    release()


def test_a_kernel_waits_for_a_queued_write_and_the_host_does_not(queuing):
    engine, release = queuing
    values = np.arange(-100, 100, dtype="f4")
    expected = np.maximum(values, 0)
    stream, dst = pl.Stream(engine), pl.Memory(M(values.shape), engine)
    relu = pl.Primitive(pl.PrimitiveDesc(engine, pl.EltwiseForward(dst.desc, algorithm="relu")))
    src = pl.Memory.from_numpy(values, engine)
    values[:] = 0  # the array is the caller's again
    relu.execute(stream, src=src, dst=dst)
    done = sharing.marker(stream)
    time.sleep(0.5)
    assert done.command_execution_status > cl.command_execution_status.RUNNING
    release()
    np.testing.assert_array_equal(dst.to_numpy(), expected)


def test_a_write_may_be_larger_than_all_the_chunks(queuing):
    engine, release = queuing
    release()
    values = np.arange(5001, dtype="f4")
    memory = pl.Memory.from_numpy(np.zeros_like(values), engine)
    memory.view(M((5000,)), 4).write(values[1:])
    np.testing.assert_array_equal(memory.to_numpy(), values)


def test_a_write_that_the_users_own_code_can_see_has_finished(queuing):
    engine, _ = queuing
    memory = pl.Memory(M((8,)), engine)
    own = cl.CommandQueue(engine.backend.context)
    array = sharing.array(memory, own)
    last = engine.backend.transfers.uploads.last
    memory.write(np.arange(8, dtype="f4"))
    assert engine.backend.transfers.uploads.last is last
    np.testing.assert_array_equal(array.get(), np.arange(8))


def test_a_long_launch_is_cut_and_a_short_one_is_not():
    def calls(size, profile, impl=None):
        pd = pl.PrimitiveDesc(profile_engine(profile), pl.Matmul(M((size, size)), M((size, size))), impl=impl)
        return list(kernel_calls(pd.chosen_plan, PROFILES[profile]))

    assert len(calls(8192, "h100")) == len(calls(4096, "iris-xe")) == 1
    tuned, generic = calls(16384, "iris-xe"), calls(4096, "iris-xe", "cl:matmul:ref")
    assert len(tuned) == len(generic) == 22
    assert len({call.source for call in tuned}) == 1


@pytest.mark.parametrize("impl", ["cl:matmul:tiled_gpu", "cl:matmul:ref"])
def test_slices_compute_what_the_whole_launch_does(gpu_family, monkeypatch, impl):
    op = pl.Matmul(M((3, 150, 9)), M((3, 9, 140)))
    pd = pl.PrimitiveDesc(gpu_family, op, pl.Attr([pl.PostSum()]), impl=impl)  # a group that ran twice would show
    device = dataclasses.replace(gpu_family.backend.device, compute_units=1)
    monkeypatch.setattr(watchdog, "TERMS_PER_UNIT_ELSEWHERE", 1)
    monkeypatch.setattr(watchdog, "GROUPS_PER_UNIT", 1)
    monkeypatch.setattr(watchdog, "MOST_SLICES", 5)
    plan = watchdog.with_short_launches(pd.chosen_plan, op, device, pd.is_generic)
    assert len(list(kernel_calls(plan, device))) > 1
    rng = np.random.default_rng(0)
    inputs = {name: rng.integers(-4, 5, op.descs[name].dims) for name in ("src", "weights")}
    np.testing.assert_array_equal(run_plan(gpu_family.backend, plan, inputs), inputs["src"] @ inputs["weights"] - 1)
