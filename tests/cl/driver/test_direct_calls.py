"""A short primitive that keeps running needs no launch on PoCL, and gives the bits that launches give."""

import ctypes
import math
import platform
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.cl.driver import direct_calls, sharing, thread_pool
from primlib.cl.driver.executable import Kernel
from primlib.cl.driver.opencl import cl
from primlib.cl.plan import Launch, Tensor
from tests import processes
from tests.cl import handwritten
from tests.cl.handwritten import DESC, SIZE, VALUES

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="direct calls need x86-64")

WARM_UP = direct_calls.LAUNCHED_RUNS + direct_calls.LAUNCHED_USES + 2
ADD = "dst[i] += src[i];"
FE_UPWARD = 0x800  # from fenv.h


@pytest.fixture(autouse=True)
def every_call_is_short(monkeypatch):
    """On a busy machine, any call may take long."""
    monkeypatch.setattr(direct_calls, "MAX_SECONDS", math.inf)


@pytest.fixture
def launches(monkeypatch):
    """The names of the kernels that primitives launch."""
    names, enqueue = [], Kernel.enqueue

    def noting(kernel, *arguments):
        names.append(kernel.call.name)
        enqueue(kernel, *arguments)

    monkeypatch.setattr(Kernel, "enqueue", noting)
    return names


def warm_up(primitive, stream, **memories):
    stream.engine.backend.pool.begin()
    handwritten.finish_compiling()
    for _ in range(WARM_UP):
        primitive.execute(stream, **memories)
        stream.wait()


class Repeated:
    """A handwritten kernel that has run often enough for direct calls. Afterwards `dst` is 0."""

    def __init__(self, engine, body=ADD, values=VALUES, group=1):
        with pytest.MonkeyPatch.context() as patch:
            launch = handwritten.launch(body, group=group, grid=SIZE // group)
            handwritten.install(patch, only=[handwritten.plan(launch)])
            self.primitive = pl.Primitive(pl.PrimitiveDesc(engine, handwritten.copy_op()))
        self.stream = pl.Stream(engine)
        self.src, self.dst = pl.Memory.from_numpy(values, engine), pl.Memory(DESC, engine)
        warm_up(self.primitive, self.stream, src=self.src, dst=self.dst)
        self.dst.write(np.zeros(SIZE))

    def execute(self, stream=None, **memories):
        self.primitive.execute(stream or self.stream, **{"src": self.src, "dst": self.dst, **memories})


@pytest.mark.parametrize(
    "op",
    [
        pl.Matmul(pl.MemoryDesc((70, 90)), pl.MemoryDesc((90, 130))),
        pl.SoftmaxForward(pl.MemoryDesc((2, 70000)), axis=1),  # several kernels, which share scratch
    ],
    ids=["matmul", "softmax"],
)
def test_direct_calls_give_the_bits_of_launches(pocl, launches, op):
    primitive, stream = pl.Primitive(pl.PrimitiveDesc(pocl, op)), pl.Stream(pocl)
    rng = np.random.default_rng(0)
    arrays = {name: rng.standard_normal(desc.dims, "f4") for name, desc in primitive.pd.descs.items()}
    memories = {name: pl.Memory.from_numpy(array, pocl) for name, array in arrays.items()}
    primitive.execute(stream, **memories)
    expected = memories["dst"].to_numpy()
    warm_up(primitive, stream, **memories)
    launches.clear()
    for _ in range(20):
        memories["dst"].write(arrays["dst"])
        primitive.execute(stream, **memories)
        assert_array_equal(memories["dst"].to_numpy(), expected)
    assert not launches


STIR = """
const size_t count = get_num_groups(0) * get_num_groups(1) * get_num_groups(2);
const size_t own = (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0);
if (salt % 2) dst[own] += (tmp[count - 1 - own] * 3 + salt) % 1001;
else tmp[own] = (dst[count - 1 - own] + src[own] + salt) % 1001;
"""


@pytest.fixture(scope="module", params=[1, 2, 7])
def pool_of_any_size(request, cpu_family):
    backend = cpu_family.backend
    if backend.pool is None:
        pytest.skip("the CPU device's driver is not PoCL")
    pool = thread_pool.ThreadPool(backend.context, backend.handle, backend.compiler, request.param, True)
    pool.threads = request.param  # even if there are fewer cores
    pool.begin()
    return pool


@settings(max_examples=10)
@given(st.lists(st.tuples(*[st.integers(1, 9)] * 3), max_size=6))
def test_each_work_group_runs_once_and_after_the_kernels_before_it(pocl, pool_of_any_size, grids):
    grids = [(9, 9, 9), *grids]  # the first fills the scratch
    desc = pl.MemoryDesc((9**3,), "s32")
    src, dst, tmp = np.arange(desc.size, dtype="i4"), np.zeros(desc.size, "i4"), np.zeros(desc.size, "i4")
    memories = {"src": pl.Memory.from_numpy(src, pocl), "dst": pl.Memory.from_numpy(dst, pocl)}
    tensors = Tensor("src", desc), Tensor("dst", desc, writes=True), Tensor("tmp", desc, writes=True, scratch=64)
    steps = [Launch(handwritten.TEMPLATE, STIR, tensors, grid, (1, 1, 1), {"salt": n}) for n, grid in enumerate(grids)]
    stream = pl.Stream(pocl)
    stream.queue.pool = pool_of_any_size
    with pytest.MonkeyPatch.context() as patch:
        handwritten.install(patch, only=[handwritten.plan(*steps, desc=desc)])
        primitive = pl.Primitive(pl.PrimitiveDesc(pocl, pl.EltwiseForward(desc, desc, algorithm="relu")))
        warm_up(primitive, stream, **memories)
        patch.delattr(Kernel, "enqueue")
        for _ in range(20):
            primitive.execute(stream, **memories)
    for salt, grid in list(enumerate(grids)) * (WARM_UP + 20):
        count = math.prod(grid)
        if salt % 2:
            dst[:count] += (tmp[:count][::-1] * 3 + salt) % 1001
        else:
            tmp[:count] = (dst[:count][::-1] + src[:count] + salt) % 1001
    assert_array_equal(memories["dst"].to_numpy(), dst)


def test_each_call_takes_its_own_views_and_shared_arrays(pocl, launches):
    add = Repeated(pocl)
    array = np.arange(3 * SIZE, dtype="f4")[1:]
    shared, whole = pl.Memory.from_numpy(array, pocl, copy=False), pl.Memory.from_numpy(array, pocl)
    for _ in range(WARM_UP):
        add.execute(src=whole.view(DESC))
        add.stream.wait()
    add.dst.write(np.zeros(SIZE))
    launches.clear()
    add.execute(src=shared.view(DESC, 4 * 5))
    add.execute(src=whole.view(DESC, 4 * 70))
    assert not launches
    assert_array_equal(add.dst.to_numpy(), array[5 : 5 + SIZE] + array[70 : 70 + SIZE])


def test_a_call_stays_behind_the_queued_work_of_its_stream(pocl, held_stream, launches):
    add = Repeated(pocl)
    held, release = held_stream
    add.stream.run_after(held)
    launches.clear()
    add.execute()
    add.execute(src=add.dst)
    assert len(launches) == 2
    release()
    assert_array_equal(add.dst.to_numpy(), 2 * VALUES)
    add.execute()
    assert len(launches) == 2
    assert_array_equal(add.dst.to_numpy(), 3 * VALUES)


def test_a_call_stays_behind_the_commands_that_a_user_gives_the_queue(pocl):
    add = Repeated(pocl)
    queue = sharing.queue(add.stream)
    add.execute()
    add.stream.wait()
    gate = cl.UserEvent(queue.context)
    try:
        cl.enqueue_fill_buffer(queue, add.dst.buffer.handle, np.float32(5), 0, DESC.nbytes, wait_for=[gate])
        add.execute()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    add.stream.wait()
    assert_array_equal(add.dst.to_numpy(), VALUES + 5)


def test_threads_may_share_a_primitive_and_a_stream(pocl):
    add = Repeated(pocl)

    def add_many_times(stream):
        dst = pl.Memory.from_numpy(np.zeros(SIZE), pocl)
        for _ in range(30):
            for _ in range(10):
                add.execute(stream, dst=dst)
            stream.wait()
        return dst.to_numpy()

    with ThreadPoolExecutor(4) as threads:
        for result in threads.map(add_many_times, [add.stream, add.stream, pl.Stream(pocl), pl.Stream(pocl)]):
            assert_array_equal(result, 300 * VALUES)


def test_a_thread_with_a_small_stack_launches_its_kernels(pocl, launches):
    add = Repeated(pocl)
    launches.clear()
    usual = threading.stack_size(2**18)
    try:
        with ThreadPoolExecutor(1) as threads:
            threads.submit(add.execute).result()
    finally:
        threading.stack_size(usual)
    assert len(launches) == 1
    assert_array_equal(add.dst.to_numpy(), VALUES)


def test_the_callers_rounding_mode_is_neither_used_nor_changed(pocl, launches):
    add = Repeated(pocl, values=np.full(SIZE, 2.0**-30))
    add.dst.write(np.ones(SIZE))
    maths = ctypes.CDLL("libm.so.6")
    one, tiny = 1.0, 2.0**-60
    launches.clear()
    maths.fesetround(FE_UPWARD)
    try:
        add.execute()
        assert one + tiny > one
    finally:
        maths.fesetround(0)
    assert not launches
    assert_array_equal(add.dst.to_numpy(), 1)


@pytest.mark.parametrize("reason", ["long", "large", "group", "variable"])
def test_what_keeps_its_launches(pocl, monkeypatch, launches, reason):
    if reason == "long":
        monkeypatch.setattr(direct_calls, "MAX_SECONDS", 0)
    if reason == "large":
        monkeypatch.setattr(direct_calls, "MAX_BYTES", DESC.nbytes)
    if reason == "variable":
        monkeypatch.setenv("PRIMLIB_RECORD", "0")
    add = Repeated(pocl, group=SIZE if reason == "group" else 1)
    for _ in range(direct_calls.TIMED_RUNS + 1):
        launches.clear()
        add.execute()
        add.stream.wait()
    assert len(launches) == 1


def test_a_process_may_fork_and_exit_while_the_workers_spin(pocl):
    code = """
    import warnings
    from tests.cl.driver.test_direct_calls import Repeated, direct_calls
    warnings.simplefilter("ignore", DeprecationWarning)
    direct_calls.MAX_SECONDS = 100
    add = Repeated(pl.Engine("opencl-cpu"))
    add.execute()
    if not os.fork():
        try:
            add.execute()
        except pl.DeviceError:
            os._exit(7)
        os._exit(1)
    print(os.waitstatus_to_exitcode(os.wait()[1]), add.stream.queue.pool.is_ready)
    add.execute()
    """
    assert processes.python(code) == "7 True"
