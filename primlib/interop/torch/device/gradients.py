"""Backward operators that have neither a rule nor a decomposition. Autograd derives them from their forward's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from primlib.interop.torch.aten import decompositions
from primlib.interop.torch.aten.table import overload
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device.dispatch import kernel

_RESIZING = """
    upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d
    _upsample_nearest_exact3d upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d
"""


def _gradients(function: Callable[..., Any], gradient: Any, *inputs: Any) -> tuple[Any, ...]:
    """The gradient of each input. PyTorch has switched autograd off by the time that it calls a kernel."""
    keys = torch._C.DispatchKey
    with (
        torch._C._SetExcludeDispatchKeyGuard(keys.AutogradFunctionality, False),
        torch._C._SetExcludeDispatchKeyGuard(keys.ADInplaceOrView, False),
        torch.enable_grad(),
    ):
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*leaves), leaves, gradient.detach(), materialize_grads=True)


def _resizing_backward(
    name: str, gradient: Any, sizes: Sequence[int], input_sizes: Sequence[int], *options: Any
) -> Any:
    forward = decompositions.everything()[overload(name)]
    return _gradients(lambda x: forward(x, sizes, *options), gradient, gradient.new_zeros(input_sizes))[0]


for _name in _RESIZING.split():
    kernel(f"{_name}_backward")(functools.partial(_resizing_backward, _name))


def _padding_backward(name: str, gradient: Any, x: Any, amounts: Sequence[int]) -> Any:
    return _gradients(lambda x: decompositions.everything()[overload(name)](x, amounts), gradient, x)[0]


for _name in "replication_pad1d", "replication_pad2d", "replication_pad3d":
    kernel(f"{_name}_backward")(functools.partial(_padding_backward, _name))


@kernel("grid_sampler_2d_backward")
def grid_sampler_backward(gradient: Any, x: Any, grid: Any, *options: Any) -> tuple[Any, ...]:
    forward = decompositions.everything()[overload("grid_sampler_2d")]
    return _gradients(lambda x, grid: forward(x, grid, *options[:3]), gradient, x, grid)


@kernel("_weight_norm_interface_backward")
def weight_norm_backward(gradient: Any, direction: Any, length: Any, norms: Any, dim: int) -> tuple[Any, ...]:
    return _gradients(lambda x, length: x * (length / torch.norm_except_dim(x, 2, dim)), gradient, direction, length)
