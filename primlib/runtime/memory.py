"""Memories: a buffer, a byte offset and a descriptor."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import numpy as np

from primlib.dtypes import DTYPES, INT4, convert, dtype_of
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

    __slots__ = ("__weakref__", "_buffer", "_desc", "_end", "_engine", "_offset", "_start")

    def __init__(self, desc: MemoryDesc, engine: Engine) -> None:
        _check_desc(desc)
        buffer = check_type("engine", engine, Engine).backend.allocate(desc.nbytes)
        self._place(buffer, 0, desc, engine)
        if desc.padded_dims != desc.dims:
            buffer.write(0, np.zeros(desc.nbytes, np.uint8))

    def _place(self, buffer: Buffer, offset: int, desc: MemoryDesc, engine: Engine) -> None:
        self._buffer, self._offset, self._desc, self._engine = buffer, offset, desc, engine
        self._start = buffer.address + offset
        self._end = self._start + desc.nbytes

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
            return cls._sharing(as_array(array, copy=False), check_type("engine", engine, Engine), desc)
        values = as_array(array)
        memory = cls(MemoryDesc(values.shape, dtype_of(values)) if desc is None else desc, engine)
        memory.write(values)
        return memory

    def write(self, array: ArrayLike) -> None:
        """Replace the values, after the queued work that uses this memory. Floats are never rounded to integers."""
        if not self._buffer.writable:
            raise InvalidArgument("this memory shares a read-only array; it cannot be written")
        self._check_staging()
        desc, values = self.desc, _storable(as_array(array), self.desc)
        if desc.packing:
            with verbose.host_reorder("an array", desc):
                values, desc = convert(desc.packing.transform(values), desc.packing.storage.dtype), desc.packing.storage
        if desc._is_row_major and desc.dtype not in INT4:
            self._buffer.write(self._offset, np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        else:
            with verbose.host_reorder("an array", desc):
                self._write_reordered(values, desc)

    def _write_reordered(self, values: np.ndarray, desc: MemoryDesc) -> None:
        buffer, offset = self._buffer, self._offset
        if buffer.host is not None and not desc.overlaps_itself and desc.dtype not in INT4:
            buffer.wait()
            pack(values, buffer.host[offset:], desc)  # NumPy allows `values` to overlap it
            return
        data = np.zeros(desc.nbytes, np.uint8) if desc.is_dense else buffer.read(offset, desc.nbytes)
        pack(values, data, desc)
        if desc.overlaps_itself and unpack(data, desc).tobytes() != values.tobytes():
            raise InvalidArgument(f"array has different values where the elements of {desc} share one place")
        buffer.write(offset, data)

    def to_numpy(self, *, copy: bool = True) -> np.ndarray:
        """The values in logical dims, after pending writes. With `copy=False` a view of this memory, or it raises."""
        if self.desc.packing:
            raise InvalidArgument(f"this memory is {self.desc}; a packed layout cannot be read back")
        if copy:
            self._check_staging()
            data = self._buffer.read(self._offset, self.desc.nbytes)
            with contextlib.nullcontext() if self.desc._is_row_major else verbose.host_reorder(self.desc, "an array"):
                return np.ascontiguousarray(unpack(data, self.desc))
        if self._buffer.host is None:
            raise InvalidArgument(f"copy is False, but this memory belongs to {self.engine.name}, not to the host")
        if any(digit.unit > 1 for digit in self.desc.digits) or self.desc.dtype in INT4:
            raise InvalidArgument(f"copy is False, but no NumPy array has the blocked layout of {self.desc}")
        self._buffer.wait()
        return unpack(self._buffer.host[self._offset :], self.desc)

    def _check_staging(self) -> None:
        """A copy passes through the host as bytes and as an array, either of which may be the larger."""
        check_fits_host(max(self.desc.nbytes, self.desc.size * DTYPES[self.desc.dtype].size), self)

    @property
    def _is_visible(self) -> bool:
        """Whether a NumPy array can be a view of it."""
        return self._buffer.host is not None and not self.desc.is_blocked and self.desc.dtype not in INT4

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """A view if the host can see this memory and strides describe it, and else a copy."""
        values = self.to_numpy(copy=not self._is_visible if copy is None else copy)
        if copy is False and dtype is not None and np.dtype(dtype) != values.dtype:
            raise InvalidArgument(f"copy is False, but this memory is {self.desc.dtype} and dtype is {dtype}")
        return values.astype(dtype or values.dtype, copy=False)

    def __dlpack__(self, **options: Any) -> Any:
        if options.get("max_version") and options.get("copy") is None and not self._is_visible:
            options["copy"] = True  # the consumer must be told of a copy, and NumPy flags only its own
        try:
            return self.__array__(copy=options.get("copy")).__dlpack__(**options)
        except InvalidArgument as error:
            raise BufferError(str(error)) from None

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # the host

    def __buffer__(self, flags: int) -> memoryview:
        """Python calls this from 3.12 on."""
        return self.__array__().data

    def view(self, desc: MemoryDesc, offset: int = 0) -> Memory:
        """The part of this memory that starts `offset` bytes in, seen through `desc`."""
        _check_desc(desc)
        offset, size = check_int("offset", offset, 0), DTYPES[desc.dtype].size
        if offset + desc.nbytes > self.desc.nbytes:
            raise InvalidArgument(f"{desc} at offset {offset} ends past the memory's {self.desc.nbytes} bytes")
        if (self._start + offset) % size:
            raise InvalidArgument(f"offset is {offset}; {desc.dtype} must start at a multiple of {size} bytes")
        return self._over(self._buffer, self._offset + offset, desc, self.engine)

    @classmethod
    def _over(cls, buffer: Buffer, offset: int, desc: MemoryDesc, engine: Engine) -> Memory:
        memory = cls.__new__(cls)
        memory._place(buffer, offset, desc, engine)
        return memory

    @classmethod
    def _sharing(cls, array: np.ndarray, engine: Engine, desc: MemoryDesc | None) -> Memory:
        dtype = "f64" if getattr(desc, "dtype", None) == "f64" else dtype_of(array)
        if array.dtype != DTYPES[dtype].numpy or dtype in INT4:
            raise InvalidArgument(f"copy is False, but an array of {array.dtype} must be converted to {dtype}")
        strides = [stride if size > 1 and array.size else 0 for size, stride in zip(array.shape, array.strides)]
        if not array.flags.aligned or any(stride < 0 or stride % array.itemsize for stride in strides):
            raise InvalidArgument(f"copy is False, but array is unaligned or reversed: its strides are {array.strides}")
        own = MemoryDesc(array.shape, dtype, strides=[abs(stride) // array.itemsize for stride in array.strides])
        if desc is not None and check_type("desc", desc, MemoryDesc) != own:
            raise InvalidArgument(f"copy is False, but array is laid out as {own}, and desc is {desc}")
        bits = array.view(f"u{array.itemsize}")
        data = np.lib.stride_tricks.as_strided(bits, (own.span,), (array.itemsize,)).view(np.uint8)
        return cls._over(engine.backend.share(data), 0, desc or own, engine)

    def __repr__(self) -> str:
        return f"<Memory {self.desc} on {self.engine.name}>"


def _check_desc(desc: MemoryDesc) -> None:
    if check_type("desc", desc, MemoryDesc).is_any:
        raise InvalidArgument(f"desc is {desc}; a memory needs a real layout, such as one from PrimitiveDesc.descs")


def _storable(values: np.ndarray, desc: MemoryDesc) -> np.ndarray:
    """`values` in the type of `desc`, if that loses no more than a float's rounding."""
    target = DTYPES[desc.dtype]
    if values.shape != desc.dims:
        raise InvalidArgument(f"array has shape {values.shape}; the memory has dims {desc.dims}")
    if not np.can_cast(values.dtype, np.float64):
        raise InvalidArgument(f"array has dtype {values.dtype}; it must hold real numbers of at most 64 bits")
    if values.dtype.type.__name__ in ("int4", "uint4"):
        values = values.astype(np.int8)
    if target.is_float:
        return convert(values, desc.dtype)
    if values.dtype.kind not in "biu":
        raise InvalidArgument(f"array has dtype {values.dtype} and the memory is {desc.dtype}; round it first")
    if values.size and not target.lowest <= values.min() <= values.max() <= target.highest:
        raise InvalidArgument(
            f"array has values from {values.min()} to {values.max()}; "
            f"{desc.dtype} holds {target.lowest} to {target.highest}"
        )
    return (values.astype(np.int8) if desc.dtype in INT4 else values).astype(target.numpy, copy=False)
