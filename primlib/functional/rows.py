"""Reductions, softmax and normalization.

A norm takes `scale` and `shift` of rank 1, if any. Given a `variance`, and a `mean` unless it is RMS, it uses those.
With `training=True` it returns the result and then the statistics that it computed.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from primlib.functional.call import Call, Tensor
from primlib.primitives.norm import STATISTICS, BatchNormForward, GroupNormForward, LayerNormForward, NormForward
from primlib.primitives.reduction import Reduction
from primlib.primitives.softmax import SoftmaxForward

__all__ = ["batch_norm", "group_norm", "layer_norm", "log_softmax", "reduce", "rms_norm", "softmax"]


def reduce(x: Tensor, algorithm: str = "sum", axes: int | Sequence[int] | None = None, **options: Any) -> Any:
    """`Reduction` of x, by default over every axis. The result keeps the rank."""
    call = Call(options, src=x)
    if axes is None and call.options["dst"] is None:
        axes = range(call.descs["src"].ndim)
    return call.result(call.run(functools.partial(Reduction, algorithm=algorithm, axes=axes)))  # type: ignore[arg-type]


def softmax(x: Tensor, axis: int = -1, **options: Any) -> Any:
    """`SoftmaxForward` of x."""
    call = Call(options, src=x)
    return call.result(call.run(functools.partial(SoftmaxForward, axis=axis)))


def log_softmax(x: Tensor, axis: int = -1, **options: Any) -> Any:
    """The logarithm of `softmax`, which stays finite where that is 0."""
    return softmax(x, axis, algorithm="log_softmax", **options)


def batch_norm(x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None, **options: Any) -> Any:
    """`BatchNormForward` of x."""
    return _normalize(BatchNormForward, options, src=x, scale=scale, shift=shift, src_1=options.pop("src_1", None))


def layer_norm(x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None, **options: Any) -> Any:
    """`LayerNormForward` of x, over its last axis."""
    return _normalize(LayerNormForward, options, src=x, scale=scale, shift=shift)


def rms_norm(x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None, **options: Any) -> Any:
    """`layer_norm` without the mean."""
    return layer_norm(x, scale, shift, rms=True, **options)


def group_norm(x: Tensor, groups: int, scale: Tensor | None = None, shift: Tensor | None = None, **options: Any) -> Any:
    """`GroupNormForward` of x."""
    return _normalize(GroupNormForward, {**options, "groups": groups}, src=x, scale=scale, shift=shift)


def _normalize(kind: type[NormForward], options: dict[str, Any], **inputs: Tensor | None) -> Any:
    inputs |= {name: options.pop(name, None) for name in STATISTICS}
    options.setdefault("global_stats", any(inputs[name] is not None for name in STATISTICS))
    call = Call(options, optional=inputs.keys() - {"src"}, scalars=(), **inputs)
    fields: dict[str, Any] = {**call.descs, **call.options}
    outputs = call.execute(kind(**fields))
    results = tuple(call.result(outputs[name]) for name in ("dst", *STATISTICS) if name in outputs)
    return results if len(results) > 1 else results[0]
