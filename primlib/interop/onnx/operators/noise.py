"""The random operators. Each run draws new numbers, and a loaded model always starts with the same ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import primlib.graph as g
from primlib.graph import Value
from primlib.interop.onnx.operators.table import Context, layer


def _drawn(context: Context, dims: Sequence[Any], seed: float | None, distribution: str = "uniform") -> Value:
    """Nodes with one seed draw the same numbers, and nodes without a seed differ from each other."""
    graph = context.graph
    if seed is None:
        return g.random(graph, dims, sequence=context.first_noise + len(graph.nodes), distribution=distribution)
    return g.random(graph, dims, int(np.float32(seed).view(np.uint32)) % 2**31, distribution=distribution)


@layer("RandomUniform")
def uniform(
    context: Context, *, shape: Sequence[Any], low: float = 0, high: float = 1, seed: float | None = None,
    dtype: int = 0,
) -> Value:  # fmt: skip
    return _drawn(context, shape, seed) * (high - low) + low


@layer("RandomNormal")
def normal(
    context: Context, *, shape: Sequence[Any], mean: float = 0, scale: float = 1, seed: float | None = None,
    dtype: int = 0,
) -> Value:  # fmt: skip
    return _drawn(context, shape, seed, "normal") * scale + mean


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
    drawn = _drawn(context, [batch, sample_size, 1], seed) * running[:, :, classes - 1 :]
    return g.minimum((running <= drawn).astype("s64").sum(2), classes - 1)
