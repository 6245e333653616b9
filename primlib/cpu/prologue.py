"""What happens to the src of a product before it is multiplied: the prologue, and then the dynamic scales."""

from __future__ import annotations

import numpy as np

from primlib.attr import Attr
from primlib.cpu.arrays import Arrays, evaluate
from primlib.prologue import HIGHEST_LEVEL, LEAST_PEAK, Prologue


def prepared_src(attr: Attr, arrays: Arrays) -> np.ndarray:
    """Return the values that the product multiplies."""
    src = arrays["src"]
    if attr.prologue and src.size:
        values = evaluate(attr.prologue.formula, {**arrays, "value": _normalized(src, attr.prologue)})
        src = np.broadcast_to(values, src.shape)
    if attr.dynamic_scales and src.size:
        size = attr.dynamic_scales
        groups = [src[..., start : start + size] for start in range(0, src.shape[-1], size)]
        src = np.concatenate([_rounded(group) for group in groups], -1)
    return src


def _normalized(src: np.ndarray, prologue: Prologue) -> np.ndarray:
    if prologue.norm is None:
        return src
    if prologue.norm == "layer":
        src = src - src.mean(-1, keepdims=True)
    return src / np.sqrt(np.mean(src**2, -1, keepdims=True) + prologue.epsilon)


def _rounded(group: np.ndarray) -> np.ndarray:
    """Return what the group stands for in s8. Its values and its factor are f32, which decides how ties fall."""
    group = group.astype(np.float32)
    peak = np.maximum(abs(group).max(-1, keepdims=True), np.float32(LEAST_PEAK))
    factor = np.float32(HIGHEST_LEVEL) / peak
    levels = np.rint(group.astype(np.float64) * factor)
    return levels * (peak / np.float32(HIGHEST_LEVEL))
