"""What other vendors' drivers do and PoCL does not, played by mocks."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.cl import registry
from primlib.cl.driver import compiler
from primlib.cl.driver.buffer import OpenCLQueue
from primlib.cl.driver.executable import Kernel
from primlib.cl.driver.opencl import cl
from primlib.errors import BuildFailed, DriverWarning, Refused
from primlib.planning.bound import BoundCall
from primlib.planning.implementation import Implementation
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
BROKEN = "dst[i] = no_such_name;"


class DriverFailure(cl.Error):
    code = None

    def __init__(self, status):
        super().__init__(status)
        self.code = getattr(cl.status_code, status)

    def __str__(self):
        return self.args[0]


@pytest.fixture
def primitive(cpu_family, monkeypatch):
    """Makes primitives with a compiler of their own, so that a mock never reaches the programs of other tests."""
    backend = cpu_family.backend
    monkeypatch.setattr(backend, "compiler", compiler.Compiler(backend.context, backend.handle))

    def make(attr=None, impl=None, **implementations):
        if implementations:
            install(monkeypatch, **implementations)
        return pl.Primitive(pl.PrimitiveDesc(cpu_family, copy_op(), attr, impl=impl))

    return make


@pytest.fixture
def fail_launches(monkeypatch):
    """Makes the driver fail with `status` each launch for which `fails(local size, arguments)`, and lists them all."""

    def mock(status, fails):
        launched, real = [], cl.Kernel.__call__

        def call(kernel, queue, global_size, local_size, *arguments):
            launched.append(local_size[0])
            if fails(local_size[0], arguments):
                raise DriverFailure(status)
            return real(kernel, queue, global_size, local_size, *arguments)

        monkeypatch.setattr(cl.Kernel, "__call__", call)
        return launched

    return mock


def has_large_buffer(group, arguments):
    return any(isinstance(argument, cl.Buffer) and argument.size > 2**20 for argument in arguments)


def test_a_scratch_that_fails_at_its_first_use_gives_way_to_a_smaller_one(primitive, fail_launches):
    fail_launches("MEM_OBJECT_ALLOCATION_FAILURE", has_large_buffer)
    reversing = primitive(first=[through_scratch(2**21)], last=[through_scratch(64)])
    assert_array_equal(execute(reversing), 2 * VALUES[::-1])
    assert reversing.impl_name == "last"


@pytest.mark.parametrize("impl", ["first", None], ids=["forced", "in place"])
def test_such_a_scratch_leaves_its_stream_sound(primitive, fail_launches, cpu_family, impl):
    fail_launches("MEM_OBJECT_ALLOCATION_FAILURE", has_large_buffer)
    stream, src, dst = pl.Stream(cpu_family), pl.Memory.from_numpy(VALUES, cpu_family), pl.Memory(DESC, cpu_family)
    large = primitive(impl=impl, first=[through_scratch(2**21)], last=[through_scratch(64)])
    with pytest.raises(pl.OutOfMemory, match="first"):
        large.execute(stream, src=src, dst=dst if impl else src)
    primitive(only=[through_scratch(64)]).execute(stream, src=src, dst=dst)
    assert_array_equal(dst.to_numpy(), 2 * VALUES[::-1])


def test_each_execution_and_each_replay_is_submitted(primitive, cpu_family, monkeypatch):
    stream, memory, flushes = pl.Stream(cpu_family), pl.Memory(DESC, cpu_family), []
    call = BoundCall(primitive(only=[plan(DOUBLE)]), {"src": memory, "dst": memory})
    replays, replay = [], OpenCLQueue.replay
    monkeypatch.setattr(OpenCLQueue, "replay", lambda *arguments: replays.append(replay(*arguments)))
    monkeypatch.setattr(cl.CommandQueue, "flush", lambda queue: flushes.append(queue))
    for count in 1, 2:
        call.enqueue(stream)
        assert flushes == [stream.queue.handle] * count
        stream.wait()
    assert len(replays) == 1


def test_a_kernel_that_does_not_build_gives_way_with_a_warning(primitive):
    doubling = primitive(first=[plan(f"{BROKEN} // {number}") for number in range(9)], last=[plan(DOUBLE)])
    with pytest.warns(DriverWarning, match="(?s)first falls back.*no_such_name") as caught:
        assert_array_equal(execute(doubling), 2 * VALUES)
    assert (doubling.impl_name, len(caught)) == ("last", 2)  # the other seven were not tried


def refuse_to_create(monkeypatch, times):
    refusals, real = [DriverFailure("INVALID_PROGRAM_EXECUTABLE")] * times, cl.Kernel

    def create(*arguments):
        if refusals:
            raise refusals.pop()
        return real(*arguments)

    monkeypatch.setattr(cl, "Kernel", create)


def test_a_kernel_that_cannot_be_created_gives_way(primitive, monkeypatch, cpu_family):
    monkeypatch.setattr(cpu_family.backend.compiler._disk, "load", lambda key: None)
    refuse_to_create(monkeypatch, times=1)
    with pytest.warns(DriverWarning, match="creating handwritten"):
        assert_array_equal(execute(primitive(first=[plan("dst[i] = 0;")], last=[plan(DOUBLE)])), 2 * VALUES)


def test_a_stored_binary_without_its_kernel_is_replaced(primitive, monkeypatch, cpu_family):
    backend, stored = cpu_family.backend, {}

    def restart():
        backend.compiler = compiler.Compiler(backend.context, backend.handle)
        backend.compiler._keeps_binaries = True
        backend.compiler._disk = SimpleNamespace(has=stored.get, load=stored.get, store=stored.__setitem__)
        assert_array_equal(execute(primitive(only=[plan(DOUBLE)])), 2 * VALUES)
        finish_compiling()
        [binary] = stored.values()
        return binary

    first = restart()
    assert restart() is first
    refuse_to_create(monkeypatch, times=1)
    assert restart() is not first


@pytest.mark.parametrize("has_failed", [False, True], ids=["too big", "after a fault"])
def test_a_lack_of_resources_is_a_refusal_only_while_the_device_responds(
    primitive, fail_launches, monkeypatch, cpu_family, has_failed
):
    doubling, memory = primitive(first=[plan("dst[i] = 0;")], last=[plan(DOUBLE)]), pl.Memory(DESC, cpu_family)
    launched = fail_launches("OUT_OF_RESOURCES", lambda group, arguments: True)

    def fail(*arguments):
        raise DriverFailure("OUT_OF_RESOURCES")

    if has_failed:
        monkeypatch.setattr(cl, "enqueue_copy", fail)
    with pytest.raises(pl.DeviceError, match="has failed" if has_failed else "^launching") as caught:
        doubling.execute(pl.Stream(cpu_family), src=memory, dst=memory)
    assert isinstance(caught.value, Refused) != has_failed and not isinstance(caught.value, BuildFailed)
    assert len(launched) == (1 if has_failed else 2)


def install_widest_group(monkeypatch):
    def planner(op, attr, device):
        group = min(SIZE, device.max_group)
        yield plan(launch(DOUBLE, group=group, grid=SIZE // group))

    listed = [Implementation("widest", planner), Implementation("last", lambda *problem: [plan("dst[i] = 0;")])]
    monkeypatch.setitem(registry.BUILT_IN, pl.EltwiseForward, listed)


@pytest.mark.parametrize("status", ["INVALID_WORK_GROUP_SIZE", "OUT_OF_RESOURCES"])
def test_a_group_that_the_launch_refuses_is_halved(primitive, fail_launches, monkeypatch, status):
    install_widest_group(monkeypatch)
    launched = fail_launches(status, lambda group, arguments: group > 16)
    assert_array_equal(execute(primitive()), 2 * VALUES)
    assert launched == [64, 32, 16]


def mock_kernel_info(monkeypatch, name, answer):
    real, query = cl.Kernel.get_work_group_info, getattr(cl.kernel_work_group_info, name)

    def info(kernel, asked, device):
        return answer if asked == query else real(kernel, asked, device)

    monkeypatch.setattr(cl.Kernel, "get_work_group_info", info)


@pytest.mark.parametrize(("extensions", "group"), [("", 16), ("cl_nv_device_attribute_query", 64)])
def test_a_kernels_own_limit_is_kept_unless_nvidia_reports_it(primitive, fail_launches, monkeypatch, extensions, group):
    install_widest_group(monkeypatch)
    doubling, launched = primitive(), fail_launches("", lambda group, arguments: False)
    mock_kernel_info(monkeypatch, "WORK_GROUP_SIZE", 24)
    monkeypatch.setattr(cl.Device, "extensions", extensions)
    assert_array_equal(execute(doubling), 2 * VALUES)
    assert launched == [group]


def test_built_in_planners_plan_again_for_a_small_limit(gpu_family, monkeypatch):
    backend = gpu_family.backend
    monkeypatch.setattr(backend, "compiler", compiler.Compiler(backend.context, backend.handle))
    mock_kernel_info(monkeypatch, "WORK_GROUP_SIZE", 16)
    monkeypatch.setattr(cl.Device, "extensions", "")
    values = np.arange(4096, dtype="f4")
    src, dst = pl.Memory.from_numpy(values, gpu_family), pl.Memory(pl.MemoryDesc((4096,)), gpu_family)
    squaring = pl.Primitive(pl.PrimitiveDesc(gpu_family, pl.EltwiseForward(src.desc, algorithm="square")))
    squaring.execute(pl.Stream(gpu_family), src=src, dst=dst)
    assert_array_equal(dst.to_numpy(), values**2)
    assert squaring.impl_name == squaring.pd.impl_name and [each.local_size[0] for each in squaring.kernels] == [16]


@pytest.mark.parametrize(
    ("is_cpu", "impl", "private_bytes", "expected"),
    [
        (False, None, [4096, 512, 0], "2"),
        (False, None, [4096, 512, 512], "0"),
        (False, None, [64, 0, 0], "0"),
        (False, "tiled", [4096, 0, 0], "0"),
        (True, None, [4096, 0, 0], "0"),
    ],
    ids=["a later plan is free of spills", "all spill", "a few bytes", "forced", "on a CPU"],
)
def test_a_plan_that_spills_gives_way(primitive, cpu_family, monkeypatch, is_cpu, impl, private_bytes, expected):
    backend, info = cpu_family.backend, Kernel.info
    monkeypatch.setattr(backend, "device", dataclasses.replace(backend.device, is_cpu=is_cpu))
    groups = [64, 32, 16]
    by_group = dict(zip(groups, private_bytes))

    def reported(kernel):
        return dataclasses.replace(info(kernel), private_memory=by_group[kernel.call.local_size[0]])

    monkeypatch.setattr(Kernel, "info", reported)
    plans = [plan(launch(DOUBLE, group=group, grid=SIZE // group)) for group in groups]
    labelled = [dataclasses.replace(each, label=str(number)) for number, each in enumerate(plans)]
    doubling = primitive(impl=impl, tiled=labelled, last=[plan("dst[i] = 0;")])
    assert_array_equal(execute(doubling), 2 * VALUES)
    assert doubling.plan.label == expected
