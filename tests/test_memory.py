import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import primlib as pl
from primlib.interop import opencl
from tests.strategies import layouts

BASE = np.arange(24, dtype="f4").reshape(4, 6)
ARRAYS = {
    "plain": BASE,
    "transposed": BASE.T,
    "fortran": np.asfortranarray(BASE),
    "sliced": BASE[1::2, 1:5:3],
    "broadcast": np.broadcast_to(BASE[0], (3, 6)),
    "windows": np.lib.stride_tricks.sliding_window_view(BASE[0], 3),
    "one reversed row": BASE[::-1][:1],
    "empty": BASE[:0],
    "empty and reversed": BASE[:0, ::-1],
    "unmasked": np.ma.array(BASE),
    "f16": BASE.astype("f2").T,
    "bf16": BASE.astype(ml_dtypes.bfloat16).T,
    "s8": BASE.astype("i1").T,
}
UNSHAREABLE = {
    "reversed": BASE[:, ::-1],
    "float64": BASE.astype("f8"),
    "big-endian": BASE.astype(">f4"),
    "unaligned": np.frombuffer(b"x" + BASE.tobytes(), "f4", offset=1),
    "field": np.rec.fromarrays([BASE, BASE.astype("i2")])["f0"],
    "list": BASE.tolist(),
}


@pytest.fixture(scope="module", params=["cpu", "opencl-cpu"])
def host(request):
    """An engine that can share host arrays."""
    return pl.Engine(request.param)


@pytest.mark.parametrize("name", ARRAYS | UNSHAREABLE)
def test_from_numpy_takes_the_logical_values_of_any_array(engine, name):
    array = (ARRAYS | UNSHAREABLE)[name]
    got = pl.Memory.from_numpy(array, engine).to_numpy()
    assert got.flags.c_contiguous and got.flags.writeable
    assert_array_equal(got.astype("f8"), np.asarray(array).astype("f8"), strict=True)


@settings(max_examples=60)
@given(st.lists(st.integers(0, 5), min_size=1, max_size=4).flatmap(lambda dims: layouts(tuple(dims))))
def test_every_layout_puts_each_element_at_its_offset(engine, desc):
    desc = pl.MemoryDesc(desc.dims) if desc.is_any else desc
    values = np.arange(1, desc.size + 1, dtype="f4").reshape(desc.dims)
    memory = pl.Memory.from_numpy(values, engine, desc)
    raw = memory.view(pl.MemoryDesc((desc.span,))).to_numpy()
    assert_array_equal(raw[desc.offset(np.indices(desc.dims))], values)
    assert_array_equal(memory.to_numpy(), values, strict=True)


def test_copies_are_independent(engine):
    array = BASE.copy()
    memory = pl.Memory.from_numpy(array, engine)
    array[:] = memory.to_numpy()[:] = -1
    assert_array_equal(memory.to_numpy(), BASE)


def test_padding_starts_as_zeros(engine):
    memory = pl.Memory(pl.MemoryDesc((1, 3), layout="aB8b"), engine)
    assert_array_equal(memory.view(pl.MemoryDesc((5,)), 12).to_numpy(), np.zeros(5))


def test_a_view_writes_its_own_elements_only(engine):
    whole = pl.Memory.from_numpy(BASE, engine)
    whole.view(pl.MemoryDesc((20,)), 16).view(pl.MemoryDesc((3,), strides=(6,)), 12).write([-1, -2, -3])
    expected = BASE.copy()
    expected[1:, 1] = -1, -2, -3
    assert_array_equal(whole.to_numpy(), expected)


@pytest.mark.parametrize(
    ("desc", "offset", "message"),
    [
        (pl.MemoryDesc((4,)), 4, "ends past the memory's 16 bytes"),
        (pl.MemoryDesc((1,)), -4, "offset is -4"),
        (pl.MemoryDesc((1,)), 2, "multiple of 4 bytes"),
        (pl.MemoryDesc((1,), layout="any"), 0, "needs a real layout"),
        ((1,), 0, "desc has type tuple"),
    ],
)
def test_a_bad_view_is_refused(engine, desc, offset, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.Memory.from_numpy(BASE, engine).view(pl.MemoryDesc((4,)), 8).view(desc, offset)


@pytest.mark.parametrize(
    ("array", "desc", "message"),
    [
        (BASE, pl.MemoryDesc((6, 4)), r"shape \(4, 6\); the memory has dims \(6, 4\)"),
        (BASE, pl.MemoryDesc((4, 6), "s32"), "round it first"),
        ([1, 256], pl.MemoryDesc((2,), "u8"), "from 1 to 256; u8 holds 0 to 255"),
        ([1j], pl.MemoryDesc((1,)), "real numbers"),
        (["1"], pl.MemoryDesc((1,)), "real numbers"),
        ([None], pl.MemoryDesc((1,)), "real numbers"),
        ([1.0, 2.0], pl.MemoryDesc((2,), strides=(0,)), "share one place"),
        ([[1.0], []], None, "not a tensor"),
        (np.ones(2, "i2"), None, "dtype int16"),
        (np.float32(1), None, "rank 0"),
        (np.ma.array([1.0], mask=[True]), None, "masked"),
    ],
)
def test_bad_values_are_refused(engine, array, desc, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        pl.Memory.from_numpy(array, engine, desc)


def test_too_large_an_allocation_is_refused(engine):
    with pytest.raises(pl.OutOfMemory, match=f"{2**61} bytes"):
        pl.Memory(pl.MemoryDesc((2**59,)), engine)


def test_a_memory_cannot_be_given_another_descriptor(engine):
    with pytest.raises(AttributeError):
        pl.Memory.from_numpy(BASE, engine).desc = pl.MemoryDesc((1000,))


@pytest.mark.parametrize("name", ARRAYS)
def test_sharing_uses_the_array_in_place(host, name):
    array = ARRAYS[name]
    memory = pl.Memory.from_numpy(array, host, copy=False)
    assert np.shares_memory(memory.to_numpy(copy=False), array) or not array.size
    for copy in (True, False):
        assert_array_equal(memory.to_numpy(copy=copy).astype("f8"), np.asarray(array).astype("f8"), strict=True)


@pytest.mark.parametrize("array", [*UNSHAREABLE.values(), np.ma.array(BASE, mask=BASE > 3)], ids=[*UNSHAREABLE, "mask"])
def test_sharing_raises_rather_than_copy(host, array):
    with pytest.raises(pl.InvalidArgument, match=r"copy is False|that the host can share|masked"):
        pl.Memory.from_numpy(array, host, copy=False)


@pytest.mark.parametrize("first", [0, 1, 7])
def test_kernels_read_and_write_shared_arrays_at_any_alignment(host, first):
    source, target, stream = np.zeros(32, "f4"), np.zeros(32, "f4"), pl.Stream(host)
    src, dst = (pl.Memory.from_numpy(array[first : first + 24], host, copy=False) for array in (source, target))
    squaring = pl.Primitive(pl.PrimitiveDesc(host, pl.EltwiseForward(src.desc, algorithm="square")))
    for value in (2, 3):
        source[:] = value
        squaring.execute(stream, src=src, dst=dst)
        stream.wait()
        assert_array_equal(target, np.pad(np.full(24, value**2), (first, 8 - first)))


def test_a_shared_array_lives_as_long_as_a_view_of_its_memory(host):
    view = pl.Memory.from_numpy(np.full(1 << 20, 5, "f4"), host, copy=False).view(pl.MemoryDesc((2,)), 4000)
    gc.collect()
    assert_array_equal(view.to_numpy(), [5, 5])


def test_a_shared_memory_can_be_written_from_its_own_array(host):
    array = np.arange(1000, dtype="f4")
    pl.Memory.from_numpy(array[1:], host, copy=False).write(array[:-1])
    assert_array_equal(array, [0, *range(999)])


def test_a_shared_memory_can_be_written_with_its_own_transpose(host):
    array = np.arange(10000, dtype="f4").reshape(100, 100)
    expected = array.T.copy()
    pl.Memory.from_numpy(array.T, host, copy=False).write(array)
    assert_array_equal(array, expected)


def test_a_read_only_array_stays_so(host):
    memory = pl.Memory.from_numpy(np.frombuffer(BASE.tobytes(), "f4"), host, copy=False)
    assert not memory.to_numpy(copy=False).flags.writeable
    with pytest.raises(pl.InvalidArgument, match="read-only"):
        memory.write(np.zeros(24))


def test_to_numpy_raises_rather_than_copy():
    with pytest.raises(pl.InvalidArgument, match="not to the host"):
        pl.Memory.from_numpy(BASE, pl.Engine("opencl")).to_numpy(copy=False)
    with pytest.raises(pl.InvalidArgument, match="blocked layout"):
        pl.Memory(pl.MemoryDesc((2, 16), layout="Ba8b"), pl.Engine("cpu")).to_numpy(copy=False)


def test_dlpack_never_hides_a_copy(cpu_family):
    device, host = (pl.Memory.from_numpy(BASE.copy(), cpu_family, copy=copy) for copy in (True, False))
    with pytest.raises(pl.InvalidArgument, match="that the host can share"):
        pl.Memory.from_numpy(device, cpu_family, copy=False)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for memory, is_copied in (device, True), (host, False):
        capsule = memory.__dlpack__(max_version=(1, 0))
        flags = ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24)
        assert bool(flags.value & 2) == is_copied


def test_an_exported_slice_keeps_its_host_array_alive(cpu_family):
    owner = BASE.copy()
    watch, row = weakref.ref(owner), opencl.array(pl.Memory.from_numpy(owner, cpu_family, copy=False))[1]
    del owner
    gc.collect()
    assert watch() is not None
    assert_array_equal(row.get(), BASE[1])
