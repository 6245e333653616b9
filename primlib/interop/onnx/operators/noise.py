"""The random operators. Each run draws new numbers, and a loaded model always starts with the same ones."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib import expr as e
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, layer


def _uniform(context: Context, dims: Sequence[Any], seed: float | None, stream: int = 0) -> Value:
    """Numbers in [0, 1). Nodes with one seed draw the same, and nodes without a seed differ from each other."""
    graph = context.graph
    if seed is None:
        return g.random(graph, dims, sequence=context.first_noise + len(graph.nodes))
    return g.random(graph, dims, int(np.float32(seed).view(np.uint32)) % 2**31, sequence=stream)


@layer("RandomUniform")
def uniform(
    context: Context, *, shape: Sequence[Any], low: float = 0, high: float = 1, seed: float | None = None,
    dtype: int = 0,
) -> Value:  # fmt: skip
    return _uniform(context, shape, seed) * (high - low) + low


@layer("RandomNormal")
def normal(
    context: Context, *, shape: Sequence[Any], mean: float = 0, scale: float = 1, seed: float | None = None,
    dtype: int = 0,
) -> Value:  # fmt: skip
    def box_muller(u: e.Expr, v: e.Expr) -> e.Expr:
        return mean + scale * e.sqrt(-2 * e.log(1 - u)) * e.cos(2 * math.pi * v)

    return g.elementwise(box_muller, _uniform(context, shape, seed), _uniform(context, shape, seed, stream=1))


@layer("RandomUniformLike")
def uniform_like(
    context: Context, x: Value, *, low: float = 0, high: float = 1, seed: float | None = None, dtype: int = 0
) -> Value:
    return uniform(context, shape=x.dims, low=low, high=high, seed=seed)


@layer("RandomNormalLike")
def normal_like(
    context: Context, x: Value, *, mean: float = 0, scale: float = 1, seed: float | None = None, dtype: int = 0
) -> Value:
    return normal(context, shape=x.dims, mean=mean, scale=scale, seed=seed)


@layer("Multinomial")
def multinomial(
    context: Context, x: Value, *, dtype: int = 0, sample_size: int = 1, seed: float | None = None
) -> Value:
    """A sample is the number of classes whose running probability does not exceed a uniform number."""
    batch, classes = x.dims
    running = g.cumsum(g.softmax(x.astype("f32")))[:, None]
    drawn = _uniform(context, [batch, sample_size, 1], seed) * running[:, :, classes - 1 :]
    return g.minimum((running <= drawn).astype("s64").sum(2), classes - 1)
