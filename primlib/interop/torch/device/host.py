"""The last resort: an operator runs on copies of its tensors, with PyTorch's kernel for the CPU."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from primlib.errors import PerformanceWarning, warn
from primlib.interop.torch.aten.table import by_name
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device import tensors, transfers
from primlib.interop.torch.device.devices import DEVICES, NAME
from primlib.interop.torch.device.planning import check_one_device, tree_leaves, tree_map

_UNDECLARED_WRITES = ("running_mean", "running_var")  # batch norm's schemas do not admit that it changes these
CALLS: Counter[str] = Counter()  # by the operator's name


class HostFallback(PerformanceWarning):
    """An operator ran on the host. Its result is right, but the device had to stop and copy its tensors."""


def run_on_host(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
    leaves = tree_leaves((args, kwargs))
    check_one_device(op, leaves)
    copies = {id(x): transfers.to_host(x) for x in leaves if tensors.is_on_device(x)}
    device = DEVICES[next((x.device for x in leaves if tensors.is_on_device(x)), kwargs.get("device"))]

    def on_host(x: Any) -> Any:
        return torch.device("cpu") if isinstance(x, torch.device) else copies.get(id(x), x)

    written = list(filter(tensors.is_on_device, tree_leaves(_written_arguments(op, args, kwargs))))
    for x in written:
        if x.numel() == 0 or any(formal.is_out for formal in op._schema.arguments):
            copies[id(x)] = copies[id(x)].clone()  # unlike NumPy's memory, this may be resized
    host_args, host_kwargs = tree_map(on_host, (args, kwargs))
    with torch._C._DisableAutocast():
        results = op(*host_args, **host_kwargs)
    _report(op, reason)
    for x in written:
        _write_back(x, copies[id(x)])
    originals = {id(copies[id(x)]): x for x in written}

    def on_device(x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x
        if x.layout != torch.strided or x.is_quantized:
            raise NotImplementedError(f"{op.name()} gives a tensor that is not dense, which {NAME} cannot hold")
        return originals[id(x)] if id(x) in originals else transfers.to_device(x, device)

    return tree_map(on_device, results)


def _written_arguments(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    arguments = by_name(op, args, kwargs)
    formals = op._schema.arguments
    return [arguments[formal.name] for formal in formals if formal.is_write or formal.name in _UNDECLARED_WRITES]


def _write_back(target: Any, changed: Any) -> None:
    if target.shape != changed.shape:
        tensors.resize(target, changed.shape)
    if changed.stride() == target.stride() and changed.untyped_storage().nbytes() == tensors.spanned_bytes(target):
        transfers.write_span(target, changed)
    else:
        transfers.write(target, changed)


def _report(op: Any, reason: str) -> None:
    name = op.overloadpacket.__name__
    CALLS[name] += 1
    if CALLS[name] == 1:
        warn(f"{op.namespace}::{name} runs on the host, since {reason}", HostFallback)
