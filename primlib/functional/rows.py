"""Reductions, the cumulative sum, softmax and normalization.

A norm takes `scale` and `shift` of rank 1, if any. Given a `variance`, and a `mean` unless it is RMS, it uses those.
With `training=True` it returns the result and then the statistics that it computed.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from primlib.functional.call import ArrayCall
from primlib.functional.tensors import Tensor
from primlib.primitives.norm import STATISTICS, BatchNormForward, GroupNormForward, LayerNormForward, NormForward
from primlib.primitives.reduction import Reduction
from primlib.primitives.scan import CumulativeSum
from primlib.primitives.softmax import SoftmaxForward


def reduce(x: Tensor, algorithm: str = "sum", axes: int | Sequence[int] | None = None, **options: Any) -> Any:
    """Run `Reduction` on x, by default over every axis. The result keeps the rank."""
    call = ArrayCall(Reduction, options, src=x)
    if axes is None and call.dst is None:
        axes = range(call.descs["src"].ndim)
    return call.run(algorithm=algorithm, axes=axes)


def cumsum(x: Tensor, axis: int = -1, **options: Any) -> Any:
    """Run `CumulativeSum` on x."""
    return ArrayCall(CumulativeSum, options, src=x).run(axis=axis)


def softmax(x: Tensor, axis: int = -1, **options: Any) -> Any:
    """Run `SoftmaxForward` on x."""
    return ArrayCall(SoftmaxForward, options, src=x).run(axis=axis)


def log_softmax(x: Tensor, axis: int = -1, **options: Any) -> Any:
    """Return the logarithm of `softmax`, which stays finite where that is 0."""
    return ArrayCall(SoftmaxForward, options, src=x).run(axis=axis, algorithm="log_softmax")


def batch_norm(x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None, **options: Any) -> Any:
    """Run `BatchNormForward` on x."""
    tensors = {"src": x, "scale": scale, "shift": shift, "src_1": options.pop("src_1", None)}
    return _normalize(BatchNormForward, tensors, options)


def layer_norm(x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None, **options: Any) -> Any:
    """Run `LayerNormForward` on x, over its last axis."""
    return _normalize(LayerNormForward, {"src": x, "scale": scale, "shift": shift}, options)


def rms_norm(x: Tensor, scale: Tensor | None = None, shift: Tensor | None = None, **options: Any) -> Any:
    """Run `layer_norm` without the mean."""
    return _normalize(LayerNormForward, {"src": x, "scale": scale, "shift": shift}, options, rms=True)


def group_norm(x: Tensor, groups: int, scale: Tensor | None = None, shift: Tensor | None = None, **options: Any) -> Any:
    """Run `GroupNormForward` on x."""
    return _normalize(GroupNormForward, {"src": x, "scale": scale, "shift": shift}, options, groups=groups)


def _normalize(kind: type[NormForward], inputs: dict[str, Any], options: dict[str, Any], **parameters: Any) -> Any:
    inputs |= {name: options.pop(name, None) for name in STATISTICS}
    options.setdefault("global_stats", any(inputs[name] is not None for name in STATISTICS))
    call = ArrayCall(kind, options, optional=inputs.keys() - {"src"}, scalars=(), **inputs)
    outputs = call.execute(**parameters)
    return call.results(outputs, *(name for name in STATISTICS if name in outputs))
