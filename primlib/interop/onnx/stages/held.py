"""The tensors that lie between stages, and how they are split and joined on the device."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from primlib.dims import UNNAMED, Dim, Size, substitute
from primlib.errors import InvalidArgument
from primlib.graph import Graph, Program
from primlib.interop.onnx.header import converted
from primlib.interop.onnx.size_arrays import SMALL_TENSOR, array_at, dims_in, is_size_array, simplified
from primlib.interop.onnx.types import as_stored, storage_of
from primlib.layout import MemoryDesc
from primlib.primitives.axis import with_size
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream


@dataclass(frozen=True, eq=False)
class Known:
    """A tensor that a stage is translated with: a constant, or a size array."""

    array: np.ndarray
    dtype: np.dtype

    @functools.cached_property
    def key(self) -> Hashable:
        """What a stage needs of the tensor to be the same from run to run. The stage keeps a large array alive."""
        if self.array.size > SMALL_TENSOR:
            return id(self.array)
        values = tuple(self.array.flat) if is_size_array(self.array) else self.array.tobytes()
        return self.array.shape, self.dtype, values

    @property
    def sizes(self) -> Sequence[Size]:
        return dims_in(self.array)

    def substituted(self, change: Mapping[str, Size]) -> Known:
        if not self.sizes:
            return self
        sizes = np.array([substitute(size, change) for size in self.array.flat], object)
        return Known(simplified(sizes.reshape(self.array.shape), self.dtype), self.dtype)


@dataclass(eq=False)
class Held:
    """A tensor whose values differ from run to run. They are in `memory`, in `array`, or in both.

    `dims` are the formulas that `shape` follows.
    """

    dims: tuple[Size, ...]
    shape: tuple[int, ...]
    dtype: np.dtype
    memory: Memory | None = None
    array: np.ndarray | None = None

    @classmethod
    def of_array(cls, array: np.ndarray) -> Held:
        return cls(array.shape, array.shape, array.dtype, array=array)

    @property
    def key(self) -> Hashable:
        return self.dims, self.dtype

    @property
    def sizes(self) -> Sequence[Size]:
        return self.dims

    @property
    def desc(self) -> MemoryDesc:
        return row_major(self.shape, self.dtype)

    def substituted(self, change: Mapping[str, Size]) -> Held:
        return replace(self, dims=tuple(substitute(size, change) for size in self.dims))

    def read(self) -> np.ndarray:
        """The values. Reading them from the device waits for the stage that computes them."""
        if self.array is not None:
            return self.array
        assert self.memory is not None
        stored = self.memory.to_numpy().reshape(self.shape)
        return converted(stored, self.dtype)

    def upload(self, memory: Memory) -> Memory:
        """Keep the values of `array` in this memory too."""
        assert self.array is not None
        memory.write(np.atleast_1d(as_stored(self.array)))
        self.memory = memory
        return memory

    def reshaped(self, dims: Sequence[Size], shape: Sequence[int]) -> Held:
        memory = None if self.memory is None else self.memory.view(row_major(shape, self.dtype))
        array = None if self.array is None else self.array.reshape(shape)
        return Held(tuple(dims), tuple(shape), self.dtype, memory, array)

    def with_axis(self, axis: int) -> Held:
        """The tensor with a new dim of 1."""
        dims, shape = ((*sizes[:axis], 1, *sizes[axis:]) for sizes in (self.dims, self.shape))
        return self.reshaped(dims, shape)  # type: ignore[arg-type]

    def without_axis(self, axis: int) -> Held:
        """The tensor without one of its dims, which is 1."""
        return self.reshaped(self.dims[:axis] + self.dims[axis + 1 :], self.shape[:axis] + self.shape[axis + 1 :])


# What a name of the model stands for. A list is a sequence, and None is an optional that holds nothing.
Item: TypeAlias = "Known | Held | list[Held] | None"


@functools.lru_cache(1024)
def _row_major(shape: tuple[int, ...], dtype: np.dtype) -> MemoryDesc:
    return MemoryDesc(shape or (1,), storage_of(dtype))


def row_major(shape: Sequence[int], dtype: np.dtype) -> MemoryDesc:
    """The descriptor of a tensor's memory."""
    return _row_major(tuple(shape), dtype)


def as_held(tensor: Item, sizes: dict[str, int]) -> Held:
    """A tensor of either kind, as one whose values a stage does not depend on."""
    if isinstance(tensor, Known):
        return Held.of_array(array_at(tensor.array, sizes).astype(tensor.dtype, copy=False))
    if not isinstance(tensor, Held):
        raise InvalidArgument("a tensor is needed where the model has a sequence or an empty optional")
    return tensor


class Mover:
    """Splits and joins tensors. One program for each type does all the copying, at any size."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._programs: dict[str, Program] = {}

    def memory_of(self, tensor: Held) -> Memory:
        return tensor.memory or tensor.upload(Memory(tensor.desc, self._stream.engine))

    def split(self, whole: Held, axis: int, lengths: Sequence[int]) -> list[Held]:
        """The first parts along an axis, of these lengths. Along the first axis they are views."""
        outer, inner = math.prod(whole.shape[:axis]), math.prod(whole.shape[axis + 1 :])
        axis_first = self._swapped(self.memory_of(whole), outer, whole.shape[axis], inner)
        parts = []
        offset = 0
        for length in lengths:
            shape = with_size(whole.shape, axis, length)
            desc = row_major(shape, whole.dtype)
            memory = self._swapped(axis_first.view(desc, offset), length, outer, inner).view(desc)
            parts.append(Held(with_size(whole.dims, axis, length), shape, whole.dtype, memory))
            offset += desc.nbytes
        return parts

    def join(self, parts: Sequence[Held], axis: int) -> Held:
        """The parts side by side along an axis, whose length has no formula."""
        first = parts[0]
        for part in parts:
            has_rank = len(part.shape) == len(first.shape)
            if not has_rank or with_size(part.shape, axis, 1) != with_size(first.shape, axis, 1):
                raise InvalidArgument(f"it joins shapes {first.shape} and {part.shape}; only axis {axis} may differ")
            if part.dtype != first.dtype:
                raise InvalidArgument(f"it joins {first.dtype} and {part.dtype}; the parts must have one type")
        outer, inner = math.prod(first.shape[:axis]), math.prod(first.shape[axis + 1 :])
        shape = with_size(first.shape, axis, sum(part.shape[axis] for part in parts))
        axis_first = Memory(row_major(shape, first.dtype), self._stream.engine)
        offset = 0
        for part in parts:
            self._swap(self.memory_of(part), axis_first.view(part.desc, offset), outer, part.shape[axis], inner)
            offset += part.desc.nbytes
        memory = self._swapped(axis_first, shape[axis], outer, inner)
        return Held(with_size(first.dims, axis, UNNAMED), shape, first.dtype, memory)

    def _swapped(self, src: Memory, rows: int, columns: int, inner: int) -> Memory:
        if 1 in (rows, columns):
            return src
        dst = Memory(src.desc, src.engine)
        self._swap(src, dst, rows, columns, inner)
        return dst

    def _swap(self, src: Memory, dst: Memory, rows: int, columns: int, inner: int) -> None:
        """Copy elements that lie as (rows, columns, inner), so that they lie as (columns, rows, inner)."""
        dtype = src.desc.dtype
        if not src.desc.size:
            return
        if dtype not in self._programs:
            graph = Graph()
            x = graph.input("src", (Dim("rows"), Dim("columns"), Dim("inner")), dtype)
            graph.output("dst", x.transpose([1, 0, 2]))
            self._programs[dtype] = graph.compile(src.engine)
        inputs = {"src": src.view(MemoryDesc((rows, columns, inner), dtype))}
        outputs = {"dst": dst.view(MemoryDesc((columns, rows, inner), dtype))}
        self._programs[dtype].enqueue(self._stream, inputs, outputs)
