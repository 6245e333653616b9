"""The operators that make, resize and copy tensors. They work on storages, so they have no rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from primlib.interop.torch.aten.types import STORAGE_TYPES, torch
from primlib.interop.torch.device import tensors, transfers
from primlib.interop.torch.device.devices import DEVICES, NAME
from primlib.interop.torch.device.dispatch import EagerOperator
from primlib.interop.torch.device.host import run_on_host

aten = torch.ops.aten
_copy_by_kernel = EagerOperator(aten.copy_.default)


def empty(size: Sequence[int], *, dtype: Any = None, device: Any = None, memory_format: Any = None, **_: Any) -> Any:
    return tensors.empty(DEVICES[device], size, dtype or torch.get_default_dtype(), memory_format)


def empty_strided(
    size: Sequence[int], stride: Sequence[int], *, dtype: Any = None, device: Any = None, **_: Any
) -> Any:
    model = torch.empty_strided(size, stride, dtype=dtype, device="meta")  # it checks the arguments
    return tensors.empty_strided(DEVICES[device], size, stride, model.dtype)


def copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    """`target.copy_(source)`, where one of the two is on the device, or both."""
    if target.is_meta or source is target:
        return target
    if not isinstance(source, torch.Tensor):  # a number
        source = torch.from_numpy(np.array(source))
    if not tensors.is_on_device(target):
        return target.copy_(transfers.to_host(source))
    has_kernel = all(x.dtype in STORAGE_TYPES and not x.is_neg() for x in (target, source))
    if source.device != target.device:
        values = transfers.to_host(source) if tensors.is_on_device(source) else source
        if tensors.is_dense(target) or not has_kernel:
            transfers.write(target, values)
            return target
        source = transfers.to_device(values, tensors.device_of(target))
    if _lie_alike(target, source) and not tensors.overlap(target, source):
        tensors.device_of(target).copy(tensors.region_of(target), tensors.region_of(source), target.nbytes)
    elif has_kernel:
        _copy_by_kernel(target, source)
    else:
        run_on_host(aten.copy_.default, (target, source), {}, f"primlib has no kernels for {source.dtype}")
    return target


def _lie_alike(a: Any, b: Any) -> bool:
    """Whether a copy of one tensor's bytes gives the other its values."""
    same_meaning = (a.dtype, a.shape, a.is_neg(), a.is_conj()) == (b.dtype, b.shape, b.is_neg(), b.is_conj())
    same_order = a.stride() == b.stride() or (a.is_contiguous() and b.is_contiguous())
    return same_meaning and same_order and tensors.is_dense(a)


def to_copy(x: Any, *, non_blocking: bool = False, pin_memory: Any = None, **options: Any) -> Any:
    """PyTorch's own kernel would ask for pinned memory when it may not block, and the device has none."""
    return torch.empty_like(x, **options).copy_(x)


def item(x: Any) -> Any:
    return transfers.to_host(x).item()


def set_whole_storage(x: Any, storage: Any) -> Any:
    return tensors.set_storage(x, storage, 0, (storage.nbytes() // x.itemsize,))


def set_like(x: Any, source: Any) -> Any:
    return tensors.set_storage(x, source.untyped_storage(), source.storage_offset(), source.shape, source.stride())


def set_empty(x: Any) -> Any:
    return set_whole_storage(x, tensors.new_storage(tensors.device_of(x), 0))


def is_set_to(a: Any, b: Any) -> bool:
    return aten.is_set_to.default.redispatch(tensors.METADATA_ONLY, a, b)


def may_take_data(target: Any, source: Any) -> bool:
    """Whether `target.data = source` is allowed. Otherwise `model.to` would make new parameters, and untie them."""
    is_plain = not any(x.is_quantized or x.is_nested or x.layout != torch.strided for x in (target, source))
    return is_plain and all(x.is_cpu or tensors.is_on_device(x) for x in (target, source))


STORAGE_KERNELS: dict[str, Callable[..., Any]] = {
    "empty.memory_format": empty,
    "empty_strided": empty_strided,
    "resize_": tensors.resize,
    "copy_": copy,
    "_to_copy": to_copy,
    "_local_scalar_dense": item,
    "set_": set_empty,
    "set_.source_Storage": set_whole_storage,
    "set_.source_Storage_storage_offset": tensors.set_storage,
    "set_.source_Tensor": set_like,
    "is_set_to": is_set_to,
    "_efficientzerotensor": lambda size, **options: torch.zeros(size, **options),
    "record_stream": lambda x, stream: None,  # the device has one stream
}


def allow_new_storages() -> None:
    """Make `torch.UntypedStorage(n, device="primlib")` work, which `torch.load` and `copy.deepcopy` call.

    PyTorch would ask an allocator that only C++ can register, and crash without one.
    """
    original = torch.UntypedStorage.__new__

    def new(cls: type, *args: Any, **options: Any) -> Any:
        device = options.get("device")
        if device is None or isinstance(device, int) or torch.device(device).type != NAME:
            return original(cls, *args, **options)
        contents = args[0] if args else 0
        if isinstance(contents, int):
            return tensors.new_storage(DEVICES[device], contents)
        return torch.tensor(contents, dtype=torch.uint8, device=device).untyped_storage()

    torch.UntypedStorage.__new__ = staticmethod(new)
    torch.UntypedStorage.new = lambda storage: torch.UntypedStorage(device=storage.device)
