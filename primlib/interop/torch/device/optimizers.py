"""The operators that fused optimizers and `GradScaler` call on lists of tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from primlib.interop.torch.aten.table import overload
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.device.dispatch import kernel, kernel_for

FUSED = ("_fused_adam_", "_fused_adamw_", "_fused_sgd_")


def _one_at_a_time(op: Any, *lists: Sequence[Any], **options: Any) -> None:
    """Step each parameter by itself, so that parameters of one shape share a program."""
    for number in range(len(lists[0])):
        kernel_for(op)(*(tensors[number : number + 1] for tensors in lists), **options)


def kernels() -> dict[Any, Callable[..., Any]]:
    names = [name + variant for name in FUSED for variant in ("", ".tensor_lr")]
    return {op: functools.partial(_one_at_a_time, op) for op in map(overload, names)}


@kernel("_amp_foreach_non_finite_check_and_unscale_")
def unscale(gradients: Sequence[Any], found_inf: Any, inverse_scale: Any) -> None:
    for gradient in gradients:
        found_inf.masked_fill_(~gradient.isfinite().all(), 1)
        gradient.mul_(inverse_scale.reshape(()))


@kernel("_amp_update_scale_")
def update_scale(scale: Any, good_steps: Any, found_inf: Any, growth: float, backoff: float, interval: int) -> Any:
    """Shrink the scale after an overflow, and let it grow after `interval` steps without one."""
    overflowed = found_inf.reshape(()) != 0
    is_due = good_steps + 1 == interval
    grown = torch.where(is_due & (scale * growth).isfinite(), scale * growth, scale)
    scale.copy_(torch.where(overflowed, scale * backoff, grown))
    good_steps.copy_(torch.where(overflowed | is_due, 0, good_steps + 1))
    return scale
