"""Other libraries' arrays, in and out."""

import array

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
import torch

import primlib as pl
from primlib.interop import opencl

M = pl.MemoryDesc
VALUES = np.float32([[-1, 2, -3], [4, -5, 6]])


class OnlyDLPack:
    def __dlpack__(self, **options):
        return VALUES.__dlpack__(**options)


class OnlyArray:
    def __array__(self, dtype=None, copy=None):
        return VALUES


@pytest.mark.parametrize("tensor", [OnlyDLPack(), OnlyArray(), memoryview(VALUES), torch.tensor(VALUES)])
def test_each_protocol_comes_in(engine, tensor):
    np.testing.assert_array_equal(pl.functional.eltwise(tensor, "relu", engine=engine), VALUES.clip(0))
    np.testing.assert_array_equal(pl.Memory.from_numpy(tensor, engine).to_numpy(), VALUES)


def test_a_tensor_is_shared_both_ways(cpu_family):
    for source in torch.zeros(4), array.array("f", [0] * 4):
        memory = pl.Memory.from_numpy(source, cpu_family, copy=False)
        torch.from_dlpack(memory)[1] = 7
        np.asarray(memory)[2] = 8
        assert list(source) == memory.to_numpy().tolist() == [0, 7, 8, 0]


def test_a_device_memory_goes_out_as_a_copy(cpu_family):
    memory = pl.Memory.from_numpy(VALUES, cpu_family, M((2, 3), "f32", "Ba2b"))
    for exported in np.asarray(memory), np.from_dlpack(memory), torch.from_dlpack(memory), memory.__buffer__(0):
        assert exported.tolist() == VALUES.tolist()
    with pytest.raises(BufferError, match="copy is False"):
        memory.__dlpack__(copy=False)


def test_what_cannot_come_in_is_named(cpu_family):
    with pytest.raises(pl.InvalidArgument, match=r"it has type Tensor, and .*requires grad"):
        pl.Memory.from_numpy(torch.ones(2, requires_grad=True), cpu_family)
    with pytest.raises(pl.InvalidArgument, match="that the host can share: it has type list"):
        pl.Memory.from_numpy([1.0], cpu_family, copy=False)


@pytest.fixture(scope="module")
def queue(cpu_family):
    """In a context of the user's own."""
    return cl.CommandQueue(cl.Context([cpu_family.backend.handle]))


def relu(memory):
    return pl.Primitive(pl.PrimitiveDesc(memory.engine, pl.EltwiseForward(memory.desc, algorithm="relu")))


def test_functional_takes_and_gives_pyopencl_arrays(queue):
    result = pl.functional.eltwise(cla.to_device(queue, VALUES).T, "relu")
    assert result.context == queue.context
    np.testing.assert_array_equal(result.get(), VALUES.T.clip(0))


def test_a_users_queue_and_array_are_used_in_place(queue):
    data = cla.to_device(queue, VALUES)
    row = opencl.memory(data[1])
    relu(row).execute(opencl.stream(queue), src=row, dst=row)
    assert data.get().tolist() == [[-1, 2, -3], [4, 0, 6]]


def test_events_order_the_work_both_ways(queue):
    data, gate = cla.zeros(queue, (2, 3), "f4"), cl.UserEvent(queue.context)
    data.add_event(cl.enqueue_copy(queue, data.data, VALUES, wait_for=[gate], is_blocking=False))
    stream = pl.Stream(opencl.engine(queue.context))
    try:
        memory = opencl.memory(data, after=stream)
        relu(memory).execute(stream, src=memory, dst=memory)
        result, done = opencl.array(memory, cl.CommandQueue(queue.context)), opencl.marker(stream)
        assert all(event.command_execution_status > 0 for event in [done, *result.events]) and result.events
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(result.get(), VALUES.clip(0))


def test_overlaps_and_ends_show_through_buffers(queue):
    step = queue.device.mem_base_addr_align // 8
    buffer, desc = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 2 * step), M((step // 4,))
    src, dst = opencl.memory(buffer, desc, 4), opencl.memory(buffer[step:], desc)
    with pytest.raises(pl.InvalidArgument, match="dst overlaps src"):
        relu(src).execute(opencl.stream(queue), src=src, dst=dst)
    with pytest.raises(pl.InvalidArgument, match="ends past the memory's"):
        opencl.memory(buffer[step:], desc, 4)
    with pytest.raises(pl.InvalidArgument, match="step forwards"):
        opencl.memory(cla.zeros(queue, 4, "f4")[::-1])


def test_our_own_memory_goes_out_and_back(cpu_family):
    memory = pl.Memory.from_numpy(VALUES, cpu_family, M((2, 3), "f32", "ba"))
    exported = opencl.array(memory)
    np.testing.assert_array_equal(exported.get(), VALUES)
    assert opencl.memory(exported).buffer is memory.buffer
    assert opencl.queue(pl.Stream(cpu_family)).context == exported.context
