"""Resizing images, where PyTorch's sampling agrees with the resampling primitive's."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from primlib.dims import dims_of
from primlib.graph import Value
from primlib.graph.ops.layers import apply_kind
from primlib.interop.torch.aten.table import Call, need, rule
from primlib.interop.torch.aten.types import is_float
from primlib.layout import MemoryDesc
from primlib.primitives.resampling import ResamplingBackward, ResamplingForward

_ALGORITHMS = {
    **{f"upsample_nearest{rank}d": "nearest" for rank in (1, 2, 3)},
    **{f"_upsample_nearest_exact{rank}d": "nearest" for rank in (1, 2, 3)},
    **dict.fromkeys(["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"], "linear"),
}


def _need_same_sampling(algorithm: str, small: Sequence[int], large: Sequence[int], options: Sequence[Any]) -> None:
    """`options` are a scale or None for each axis, after `align_corners` if the algorithm is linear."""
    need(not dims_of(*small[2:], *large[2:]), "the size of its image varies")
    if algorithm == "linear":
        aligns_corners, *options = options
        need(not aligns_corners, "it aligns the corners")
    for inputs, outputs, scale in zip(small[2:], large[2:], options):
        need(scale is None or inputs * scale == outputs, "its scale is not the ratio of the sizes")
        need(algorithm == "linear" or outputs % inputs == 0, "it does not enlarge by a whole factor")


def _forward(algorithm: str, call: Call, x: Value, sizes: Any, *options: Any) -> Value:
    need(is_float(x), "it resizes integers")
    _need_same_sampling(algorithm, x.dims, call.result.dims, options)
    dst = MemoryDesc(call.result.dims, x.dtype, "any")
    return apply_kind(ResamplingForward, {"algorithm": algorithm, "dst": dst}, src=x)["dst"]


def _backward(algorithm: str, call: Call, gradient: Value, sizes: Any, input_sizes: Any, *options: Any) -> Value:
    _need_same_sampling(algorithm, call.result.dims, gradient.dims, options)
    diff_src = MemoryDesc(call.result.dims, gradient.dtype, "any")
    return apply_kind(ResamplingBackward, {"algorithm": algorithm, "diff_src": diff_src}, diff_dst=gradient)["diff_src"]


for _name, _algorithm in _ALGORITHMS.items():
    rule(_name)(functools.partial(_forward, _algorithm))
    rule(f"{_name}_backward")(functools.partial(_backward, _algorithm))
