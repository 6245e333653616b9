"""Memories: a buffer, a byte offset and a descriptor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from primlib.dtypes import DTYPES, FOUR_BITS, convert, dtype_of
from primlib.errors import InvalidArgument, check_int, check_type
from primlib.layout import MemoryDesc
from primlib.runtime import verbose
from primlib.runtime.arrays import as_array
from primlib.runtime.backend import Buffer
from primlib.runtime.engine import Engine
from primlib.runtime.hostdata import check_fits_host, pack, unpack

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Memory:
    """A tensor on an engine. A new one holds unspecified values, and zeros in its layout's padding."""

    __slots__ = ("__weakref__", "_desc", "_engine", "address", "buffer", "end_address", "offset")

    buffer: Buffer
    offset: int  # bytes into the buffer
    # Two memories share bytes only if their ranges of addresses intersect. A device's addresses are not the host's.
    address: int
    end_address: int

    def __init__(self, desc: MemoryDesc, engine: Engine) -> None:
        desc = _checked_desc(desc)
        buffer = check_type("engine", engine, Engine).backend.allocate(desc.nbytes)
        self._place(buffer, 0, desc, engine)
        if desc.padded_dims != desc.dims:
            buffer.write(0, np.zeros(desc.nbytes, np.uint8))

    @classmethod
    def from_buffer(cls, buffer: Buffer, offset: int, desc: MemoryDesc, engine: Engine) -> Memory:
        """The memory over a buffer of the engine's back end. The caller has checked that `desc` fits."""
        memory = cls.__new__(cls)
        memory._place(buffer, offset, desc, engine)
        return memory

    def _place(self, buffer: Buffer, offset: int, desc: MemoryDesc, engine: Engine) -> None:
        self._desc = desc
        self._engine = engine
        self.buffer = buffer
        self.offset = offset
        self.address = buffer.address + offset
        self.end_address = self.address + desc.nbytes

    @property
    def desc(self) -> MemoryDesc:
        return self._desc

    @property
    def engine(self) -> Engine:
        return self._engine

    @classmethod
    def from_numpy(
        cls, array: ArrayLike, engine: Engine, desc: MemoryDesc | None = None, *, copy: bool = True
    ) -> Memory:
        """A memory that holds the array's values, laid out as `desc`. With `copy=False` it is the array, or raises."""
        if not copy:
            shared = as_array(array, copy=False)
            backend = check_type("engine", engine, Engine).backend
            desc = _desc_to_share(shared, desc)
            return cls.from_buffer(backend.share(_spanned_bytes(shared, desc)), 0, desc, engine)
        values = as_array(array)
        memory = cls(MemoryDesc(values.shape, dtype_of(values)) if desc is None else desc, engine)
        memory.write(values)
        return memory

    def write(self, array: ArrayLike) -> None:
        """Replace the values, after the queued work that uses this memory. Floats are never rounded to integers."""
        if not self.buffer.writable:
            raise InvalidArgument("this memory shares a read-only array; it cannot be written")
        self._check_staging()
        desc = self.desc
        values = storable(as_array(array), desc)
        if desc.packing:
            with verbose.host_reorder("an array", desc):
                values = convert(desc.packing.transform(values), desc.packing.storage.dtype)
            desc = desc.packing.storage
        if desc.is_row_major and desc.dtype not in FOUR_BITS:
            self.buffer.write(self.offset, np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        else:
            with verbose.host_reorder("an array", desc):
                self._write_reordered(values, desc)

    def _write_reordered(self, values: np.ndarray, desc: MemoryDesc) -> None:
        """Lay the values out in place if the host can reach the buffer, and else in a copy that is then written."""
        if self.buffer.host is not None and not desc.overlaps_itself and desc.dtype not in FOUR_BITS:
            self.wait()
            pack(values, self.buffer.host[self.offset :], desc)  # NumPy allows `values` to overlap it
            return
        data = np.zeros(desc.nbytes, np.uint8) if desc.is_dense else self.buffer.read(self.offset, desc.nbytes)
        pack(values, data, desc)
        if desc.overlaps_itself and unpack(data, desc).tobytes() != values.tobytes():
            raise InvalidArgument(f"array has different values where the elements of {desc} share one place")
        self.buffer.write(self.offset, data)

    def to_numpy(self, *, copy: bool = True) -> np.ndarray:
        """The values in logical dims, after pending writes. With `copy=False` a view of this memory, or it raises."""
        if self.desc.packing:
            raise InvalidArgument(f"this memory is {self.desc}; a packed layout cannot be read back")
        return self._copy_to_host() if copy else self._view_on_host()

    def _copy_to_host(self) -> np.ndarray:
        self._check_staging()
        desc = self.desc
        data = self.buffer.read(self.offset, desc.nbytes)
        if not desc.is_row_major:
            with verbose.host_reorder(desc, "an array"):
                return np.ascontiguousarray(unpack(data, desc))
        if desc.dtype in FOUR_BITS:
            return np.ascontiguousarray(unpack(data, desc))
        return data.view(DTYPES[desc.dtype].numpy).reshape(desc.dims)

    def _view_on_host(self) -> np.ndarray:
        if self.buffer.host is None:
            raise InvalidArgument(f"copy is False, but this memory belongs to {self.engine.name}, not to the host")
        if any(digit.unit > 1 for digit in self.desc.digits) or self.desc.dtype in FOUR_BITS:
            raise InvalidArgument(f"copy is False, but no NumPy array has the blocked layout of {self.desc}")
        self.wait()
        return unpack(self.buffer.host[self.offset :], self.desc)

    def _check_staging(self) -> None:
        """Refuse a copy that the host has no room for, as bytes or as an array: either may be the larger."""
        desc = self.desc
        check_fits_host(max(desc.nbytes, desc.size * DTYPES[desc.dtype].size), self)

    @property
    def _has_numpy_view(self) -> bool:
        """Whether a NumPy array can be a view of this memory."""
        return self.buffer.host is not None and not self.desc.is_blocked and self.desc.dtype not in FOUR_BITS

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A view if the host can see this memory and strides describe it, and else a copy."""
        needs_copy = not self._has_numpy_view if copy is None else copy
        values = self.to_numpy(copy=needs_copy)
        if copy is False and dtype is not None and np.dtype(dtype) != values.dtype:
            raise InvalidArgument(f"copy is False, but this memory is {self.desc.dtype} and dtype is {dtype}")
        return values.astype(dtype or values.dtype, copy=False)

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("max_version") and options.get("copy") is None and not self._has_numpy_view:
            options["copy"] = True  # the consumer must be told of a copy, and NumPy flags only its own
        try:
            return self.__array__(copy=options.get("copy")).__dlpack__(**options)
        except InvalidArgument as error:
            raise BufferError(str(error)) from None

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the host

    def __buffer__(self, flags: int) -> memoryview:
        """The buffer protocol, which Python offers to classes like this one from 3.12 on."""
        return self.__array__().data

    def view(self, desc: MemoryDesc, offset: int = 0) -> Memory:
        """The part of this memory that starts `offset` bytes in, seen through `desc`."""
        desc = _checked_desc(desc)
        offset = check_int("offset", offset, 0)
        size = DTYPES[desc.dtype].size
        if offset + desc.nbytes > self.desc.nbytes:
            raise InvalidArgument(f"{desc} at offset {offset} ends past the memory's {self.desc.nbytes} bytes")
        if (self.address + offset) % size:
            raise InvalidArgument(f"offset is {offset}; {desc.dtype} must start at a multiple of {size} bytes")
        return self.from_buffer(self.buffer, self.offset + offset, desc, self.engine)

    def wait(self) -> None:
        """Return when the queued work that uses this memory has finished, on whichever streams it is."""
        self.buffer.wait()

    def overlaps(self, other: Memory) -> bool:
        """Whether the bytes that the two memories span intersect."""
        return max(self.address, other.address) < min(self.end_address, other.end_address)

    def __repr__(self) -> str:
        return f"<Memory {self.desc} on {self.engine.name}>"


def _checked_desc(desc: MemoryDesc) -> MemoryDesc:
    """The descriptor as a memory holds it. A memory has one size, so none of its dims is `varying`."""
    if check_type("desc", desc, MemoryDesc).is_any:
        raise InvalidArgument(f"desc is {desc}; a memory needs a real layout, such as one from PrimitiveDesc.descs")
    return desc.fixed()


def _desc_to_share(array: np.ndarray, given: MemoryDesc | None) -> MemoryDesc:
    """The descriptor of an array as it lies in the host's memory. One that the caller has `given` must equal it."""
    keeps_f64 = isinstance(given, MemoryDesc) and given.dtype == "f64"
    dtype = "f64" if keeps_f64 else dtype_of(array)
    if array.dtype != DTYPES[dtype].numpy or dtype in FOUR_BITS:
        raise InvalidArgument(f"copy is False, but an array of {array.dtype} must be converted to {dtype}")
    used_strides = [stride for size, stride in zip(array.shape, array.strides) if size > 1 and array.size]
    if not array.flags.aligned or any(stride < 0 or stride % array.itemsize for stride in used_strides):
        raise InvalidArgument(f"copy is False, but array is unaligned or reversed: its strides are {array.strides}")
    own = MemoryDesc(array.shape, dtype, strides=[abs(stride) // array.itemsize for stride in array.strides])
    if given is not None and check_type("desc", given, MemoryDesc).placement != own.placement:
        raise InvalidArgument(f"copy is False, but array is laid out as {own}, and desc is {given}")
    return own if given is None else given.fixed()


def _spanned_bytes(array: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """A view of all the bytes from the array's first element to its last, gaps included."""
    bits = array.view(f"u{array.itemsize}")
    return np.lib.stride_tricks.as_strided(bits, (desc.span,), (array.itemsize,)).view(np.uint8)


def storable(values: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """`values` in the type of `desc`, if that loses no more than a float's rounding."""
    target = DTYPES[desc.dtype]
    if values.shape != desc.dims:
        raise InvalidArgument(f"array has shape {values.shape}; the memory has dims {desc.dims}")
    if not np.can_cast(values.dtype, np.float64):
        raise InvalidArgument(f"array has dtype {values.dtype}; it must hold real numbers of at most 64 bits")
    if values.dtype.type.__name__ in ("int4", "uint4"):
        values = values.astype(np.int8)
    if desc.dtype == "e8m0" and (values.astype(np.float64) < 0).any():
        raise InvalidArgument(f"array has the value {np.nanmin(values)}; e8m0 has no sign")
    if target.is_float:
        return convert(values, desc.dtype)
    if values.dtype.kind not in "biu":
        raise InvalidArgument(f"array has dtype {values.dtype} and the memory is {desc.dtype}; round it first")
    if values.size and not target.lowest <= values.min() <= values.max() <= target.highest:
        raise InvalidArgument(
            f"array has values from {values.min()} to {values.max()}; "
            f"{desc.dtype} holds {target.lowest} to {target.highest}"
        )
    if desc.dtype in FOUR_BITS:
        values = values.astype(np.int8, copy=False)
    return values.astype(target.numpy, copy=False)
