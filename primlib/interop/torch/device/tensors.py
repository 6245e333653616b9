"""Tensors on the device.

A tensor's storage has no real pointer. It carries a block of the pool as an attribute, which PyTorch keeps for as long
as the storage lives. So views, saved tensors and gradients all find the block, and it is dropped with the last of them.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from primlib.interop.torch.aten.types import storage_type, torch
from primlib.interop.torch.device.devices import DEVICES, NAME, TorchDevice
from primlib.layout import MemoryDesc
from primlib.runtime.backend import Buffer, Region
from primlib.runtime.memory import Memory

aten = torch.ops.aten
# The CPU's kernels for views and for `set_` never touch the data, so they serve any device.
METADATA_ONLY = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_set_storage = functools.partial(aten.set_.source_Storage_storage_offset.redispatch, METADATA_ONLY)


class Position(NamedTuple):
    """A place inside a block."""

    buffer: Buffer
    offset: int


def is_on_device(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.device.type == NAME


def device_of(tensor: Any) -> TorchDevice:
    return DEVICES[tensor.device.index]


def region_of(tensor: Any) -> Region:
    """Where the tensor's first element lies. It is valid for as long as the tensor is held."""
    try:
        block = tensor.untyped_storage().block
    except AttributeError:  # pickling makes a storage that borrows the address of another
        return Position(*device_of(tensor).pool.locate(tensor.data_ptr()))
    start = tensor.storage_offset()
    return Position(block.buffer, block.offset + start * tensor.itemsize) if start else block


def desc_of(tensor: Any) -> MemoryDesc:
    """The tensor's dims, type and strides. A scalar has dims (1,)."""
    strides = None if tensor.is_contiguous() else tensor.stride()
    return MemoryDesc(tuple(tensor.shape) or (1,), storage_type(tensor.dtype), strides=strides)


def memory_of(tensor: Any) -> Memory:
    """The tensor as a `Memory`, for work on its device's stream. It is valid for as long as the tensor is held."""
    region = region_of(tensor)
    return Memory.from_buffer(region.buffer, region.offset, desc_of(tensor), device_of(tensor).engine)


def span(size: Sequence[int], stride: Sequence[int]) -> int:
    """The number of elements from a tensor's first to just past its last."""
    return 0 if 0 in size else 1 + sum((count - 1) * step for count, step in zip(size, stride))


def spanned_bytes(tensor: Any) -> int:
    return span(tensor.shape, tensor.stride()) * tensor.itemsize


def is_dense(tensor: Any) -> bool:
    """Whether the elements fill their span, in some order of the dims."""
    if tensor.is_contiguous():
        return True
    reach = 1
    for step, count in sorted(zip(tensor.stride(), tensor.shape)):
        if count > 1 and step != reach:
            return False
        reach *= count
    return True


def new_storage(device: TorchDevice, nbytes: int) -> Any:
    block = device.allocate(nbytes)
    storage = torch._C._construct_storage_from_data_pointer(block.address, device.torch_device, nbytes)
    storage.block = block
    return storage


def new_tensor(device: TorchDevice, size: Sequence[int], stride: Sequence[int], dtype: Any, nbytes: int) -> Any:
    """A tensor with a new storage of `nbytes`."""
    # Autograd has a thread only for index 0, and not even that if it ran before the device was registered. So whoever
    # makes tensors here runs their backward passes in its own thread.
    torch._C._set_multithreading_enabled(False)
    return _set_storage(_blank(device, dtype), new_storage(device, nbytes), 0, size, stride)


class _Placeholder(torch.Tensor):
    """PyTorch makes a tensor without data on any device only for a subclass that could handle its operators."""

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        return NotImplemented


def _blank(device: TorchDevice, dtype: Any) -> Any:
    """A tensor of this device, whose storage is yet to be set."""
    if device.torch_device.index == 0:
        return torch._C._acc.create_empty_tensor((0,), dtype)
    placeholder = torch.Tensor._make_wrapper_subclass(_Placeholder, (0,), dtype=dtype, device=device.torch_device)
    with torch._C.DisableTorchFunction():
        return aten.view.default.redispatch(METADATA_ONLY, placeholder, (0,))


def empty_strided(device: TorchDevice, size: Sequence[int], stride: Sequence[int], dtype: Any) -> Any:
    return new_tensor(device, size, stride, dtype, span(size, stride) * dtype.itemsize)


def empty(device: TorchDevice, size: Sequence[int], dtype: Any, memory_format: Any = None) -> Any:
    model = torch.empty(size, dtype=dtype, device="meta", memory_format=memory_format)  # it checks the arguments
    return new_tensor(device, size, model.stride(), dtype, model.nbytes)


def set_storage(tensor: Any, storage: Any, start: int, size: Sequence[int], stride: Sequence[int] = ()) -> Any:
    """Make the tensor a view of a storage, which grows if it is too small."""
    stride = stride or torch.empty(size, device="meta").stride()
    needed = (start + span(size, stride)) * tensor.itemsize
    if storage.device == tensor.device and 0 not in size and needed > storage.nbytes():
        _grow(device_of(tensor), storage, needed)
    return _set_storage(tensor, storage, start, size, stride)


def _grow(device: TorchDevice, storage: Any, nbytes: int) -> None:
    larger = new_storage(device, nbytes)
    device.copy(larger.block, storage.block, storage.nbytes())
    storage._swap_data_ptr_(new_storage(device, 0))  # PyTorch swaps unequal sizes only if one is 0
    storage._swap_data_ptr_(larger)
    storage.block = larger.block


def resize(tensor: Any, size: Sequence[int], *, memory_format: Any = None) -> Any:
    if memory_format is None and tuple(size) == tensor.shape:
        return tensor
    stride = torch.empty(size, device="meta", memory_format=memory_format).stride()
    return set_storage(tensor, tensor.untyped_storage(), tensor.storage_offset(), size, stride)


def overlap(a: Any, b: Any) -> bool:
    """Whether the bytes that two tensors span intersect."""
    return max(a.data_ptr(), b.data_ptr()) < min(a.data_ptr() + spanned_bytes(a), b.data_ptr() + spanned_bytes(b))
