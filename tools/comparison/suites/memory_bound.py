"""Primitives that memory limits. The source is 8 MB, or 4 times the last-level cache."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import primlib as pl
from tools.comparison.streams import Work, problems
from tools.comparison.suite import Suite

PEER = "PyTorch, oneDNN"
IMAGE, STEM, HEAD, ROW = (64, 56, 56), (64, 112, 112), (2048, 7, 7), (1024,)  # the first three are ResNet-50's


def _pool(algorithm: str, **window: Any) -> Any:
    return partial(pl.PoolForward, algorithm=algorithm, **window)


def _norm(kind: Any, channel_axis: int, **parameters: Any) -> Any:
    def op(src: pl.MemoryDesc) -> Any:
        weights = pl.MemoryDesc((src.dims[channel_axis],))
        return kind(src, scale=weights, shift=weights, **parameters)

    return op


def _with_statistics(src: Any, scale: Any, shift: Any, mean: Any = None, variance: Any = None) -> Any:
    return torch.native_batch_norm(src, scale, shift, mean, variance, mean is None, 0.1, 1e-5)[0]


POOLING = [
    Work(
        "max",
        STEM,
        _pool("max", kernel=3, strides=2, padding=1),
        [lambda src: functional.max_pool2d(src, 3, 2, 1)],
        directions=("forward", "training", "backward"),
    ),
    Work(
        "average",
        IMAGE,
        _pool("avg_include_padding", kernel=2, strides=2),
        [lambda src: functional.avg_pool2d(src, 2, 2)],
    ),
    Work(
        "global",
        HEAD,
        _pool("avg_exclude_padding", kernel=7),
        [lambda src: functional.avg_pool2d(src, 7, 1), lambda src: src.mean((2, 3), keepdim=True)],
    ),
]
LRN = [
    Work(
        "across",
        IMAGE,
        partial(pl.LrnForward, alpha=1.0),
        [lambda src: functional.local_response_norm(src, 5, 1.0)],
        onednn=(),
    ),
]
ELTWISE = [  # a dense tensor's layout makes no difference to either side
    Work("relu", IMAGE, partial(pl.EltwiseForward, algorithm="relu"), [lambda src: torch.relu(src)], ["nchw"]),
    Work("gelu", IMAGE, partial(pl.EltwiseForward, algorithm="gelu_erf"), [lambda src: functional.gelu(src)], ["nhwc"]),
]
BINARY = [
    Work(
        "add",
        IMAGE,
        lambda src: pl.Binary(src, src, algorithm="add"),
        [lambda src_0, src_1: src_0 + src_1],
        ["nchw"],
        ["forward"],
    ),
    Work(
        "channel_mul",
        IMAGE,
        lambda src: pl.Binary(src, pl.MemoryDesc((1, src.dims[1], 1, 1)), algorithm="mul"),
        [lambda src_0, src_1: src_0 * src_1],
        directions=["forward"],
        onednn=(),
    ),
]
SOFTMAX = [  # over the channels of NHWC, it is a softmax of rows
    Work(
        "softmax",
        item,
        partial(pl.SoftmaxForward, axis=1),
        [lambda src: torch.softmax(src, 1)],
        [layout],
        onednn=["forward"],
    )
    for item, layout in [(ROW, "rows"), (IMAGE, "nchw")]
]
NORMS = [
    Work("batch", IMAGE, _norm(pl.BatchNormForward, 1), [_with_statistics], directions=("training", "backward")),
    Work(
        "frozen_batch",
        IMAGE,
        _norm(pl.BatchNormForward, 1, global_stats=True),
        [_with_statistics],
        directions=["forward"],
    ),
    Work(
        "layer",
        ROW,
        _norm(pl.LayerNormForward, -1),
        [lambda src, scale, shift: functional.layer_norm(src, src.shape[1:], scale, shift)],
        ["rows"],
        onednn=(),
    ),
    Work(
        "group",
        IMAGE,
        _norm(pl.GroupNormForward, 1, groups=32),
        [lambda src, scale, shift: functional.group_norm(src, 32, scale, shift)],
        onednn=(),
    ),
]


def _suite(name: str, title: str, works: Sequence[Work], peer: str = PEER, floor: float = 1.0) -> Suite:
    return Suite(name, title, peer, partial(problems, works), position=70, floor=floor)


SUITES = [
    _suite("pool", "pooling", POOLING),
    _suite("lrn", "LRN", LRN, "PyTorch", floor=2.0),
    _suite("eltwise", "eltwise", ELTWISE),
    _suite("binary", "binary", BINARY),
    _suite("softmax", "softmax", SOFTMAX),
    _suite("norms", "batch, layer and group norm", NORMS),
]
