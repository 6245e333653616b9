"""Primitives that memory limits. The source is 8 MB, or 4 times the last-level cache."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

import primlib as pl
from tools.comparison.bandwidth import Workload, problems
from tools.comparison.suite import Suite

PEER = "PyTorch, oneDNN"
STEM = (64, 112, 112)  # ResNet-50's images after its first convolution
IMAGE = (64, 56, 56)  # in its first stage
HEAD = (2048, 7, 7)  # and before its classifier
ROW = (1024,)


def _pool(algorithm: str, **window: Any) -> Any:
    return partial(pl.PoolForward, algorithm=algorithm, **window)


def _norm(kind: Any, channel_axis: int, **parameters: Any) -> Any:
    def op(src: pl.MemoryDesc) -> Any:
        weights = pl.MemoryDesc((src.dims[channel_axis],))
        return kind(src, scale=weights, shift=weights, **parameters)

    return op


def _torch_batch_norm(src: Any, scale: Any, shift: Any, mean: Any = None, variance: Any = None) -> Any:
    computes_statistics = mean is None
    return torch.native_batch_norm(src, scale, shift, mean, variance, computes_statistics, 0.1, 1e-5)[0]


POOLING = [
    Workload(
        "max",
        STEM,
        _pool("max", kernel=3, strides=2, padding=1),
        [lambda src: functional.max_pool2d(src, 3, 2, 1)],
        directions=("forward", "training", "backward"),
    ),
    Workload(
        "average",
        IMAGE,
        _pool("avg_include_padding", kernel=2, strides=2),
        [lambda src: functional.avg_pool2d(src, 2, 2)],
    ),
    Workload(
        "global",
        HEAD,
        _pool("avg_exclude_padding", kernel=7),
        [lambda src: functional.avg_pool2d(src, 7, 1), lambda src: src.mean((2, 3), keepdim=True)],
    ),
]
LRN = [
    Workload(
        "across",
        IMAGE,
        partial(pl.LrnForward, alpha=1.0),
        [lambda src: functional.local_response_norm(src, 5, 1.0)],
        onednn=(),
    ),
]
ELTWISE = [  # a dense tensor's layout makes no difference to either side
    Workload("relu", IMAGE, partial(pl.EltwiseForward, algorithm="relu"), [lambda src: torch.relu(src)], ["nchw"]),
    Workload(
        "gelu", IMAGE, partial(pl.EltwiseForward, algorithm="gelu_erf"), [lambda src: functional.gelu(src)], ["nhwc"]
    ),
]
BINARY = [
    Workload(
        "add",
        IMAGE,
        lambda src: pl.Binary(src, src, algorithm="add"),
        [lambda src_0, src_1: src_0 + src_1],
        ["nchw"],
        ["forward"],
    ),
    Workload(
        "channel_mul",
        IMAGE,
        lambda src: pl.Binary(src, pl.MemoryDesc((1, src.dims[1], 1, 1)), algorithm="mul"),
        [lambda src_0, src_1: src_0 * src_1],
        directions=["forward"],
        onednn=(),
    ),
]
SOFTMAX = [  # over the channels of NHWC, it is a softmax of rows
    Workload(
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
    Workload("batch", IMAGE, _norm(pl.BatchNormForward, 1), [_torch_batch_norm], directions=("training", "backward")),
    Workload(
        "frozen_batch",
        IMAGE,
        _norm(pl.BatchNormForward, 1, global_stats=True),
        [_torch_batch_norm],
        directions=["forward"],
    ),
    Workload(
        "layer",
        ROW,
        _norm(pl.LayerNormForward, -1),
        [lambda src, scale, shift: functional.layer_norm(src, src.shape[1:], scale, shift)],
        ["rows"],
        onednn=(),
    ),
    Workload(
        "group",
        IMAGE,
        _norm(pl.GroupNormForward, 1, groups=32),
        [lambda src, scale, shift: functional.group_norm(src, 32, scale, shift)],
        onednn=(),
    ),
]


def _suite(name: str, title: str, works: Sequence[Workload], peer: str = PEER) -> Suite:
    return Suite(name, title, peer, partial(problems, works), position=70)


SUITES = [
    _suite("pool", "pooling", POOLING),
    _suite("lrn", "LRN", LRN, "PyTorch"),
    _suite("eltwise", "eltwise", ELTWISE),
    _suite("binary", "binary", BINARY),
    _suite("softmax", "softmax", SOFTMAX),
    _suite("norms", "batch, layer and group norm", NORMS),
]
