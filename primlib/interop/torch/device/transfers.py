"""Copies between the host and the device. They move bytes, so they serve every type. Only reading waits."""

from __future__ import annotations

from typing import Any

from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device import tensors
from primlib.interop.torch.device.devices import TorchDevice


def to_host(tensor: Any) -> Any:
    """A tensor on the CPU with the same values and strides. Its storage spans no more than it does."""
    data = tensors.device_of(tensor).read(tensors.region_of(tensor), tensors.spanned_bytes(tensor))
    if not data.size:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
    host = torch.empty(0, dtype=tensor.dtype, device="cpu")
    host.set_(torch.from_numpy(data).untyped_storage(), 0, tensor.shape, tensor.stride())
    torch._C._set_neg(host, tensor.is_neg())
    torch._C._set_conj(host, tensor.is_conj())
    return host


def write(target: Any, values: Any) -> None:
    """`target.copy_(values)`, for values on the CPU. A target with gaps is read first, so that they are kept."""
    if tensors.is_dense(target) and not (target.is_neg() or target.is_conj()):
        staged = torch.empty_strided(target.shape, target.stride(), dtype=target.dtype, device="cpu")
    else:
        staged = to_host(target)
    write_span(target, staged.copy_(values))


def write_span(target: Any, staged: Any) -> None:
    """Copy the whole storage of `staged`, a tensor of the CPU that lies as `target` does and never changes again."""
    data = torch.empty(0, dtype=torch.uint8, device="cpu").set_(staged.untyped_storage())
    tensors.device_of(target).write(tensors.region_of(target), data.numpy())


def to_device(values: Any, device: TorchDevice) -> Any:
    """A tensor on the device with the values of one on the CPU, and with its order of dims."""
    stride = torch.empty_like(values, device="meta").stride()
    target = tensors.empty_strided(device, values.shape, stride, values.dtype)
    write(target, values)
    return target
