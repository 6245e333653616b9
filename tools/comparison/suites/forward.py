"""Whole networks' forward convolutions, against oneDNN. Both sides choose their layouts and pack their weights."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch

import primlib as pl
from primlib.bench.check.data import Arrays
from tools.comparison.sides import Side, primlib_side, random_inputs, tensors
from tools.comparison.suite import Contest, Suite, bench_problems


def against_onednn(op: pl.ConvForward, engine: pl.Engine) -> Contest:
    inputs = random_inputs(op)
    return Contest(primlib_inference(op, engine, inputs), [onednn_convolution(op, **tensors(inputs))])


def primlib_inference(op: pl.ConvForward, engine: pl.Engine, inputs: Arrays) -> Side:
    return primlib_side(pl.PrimitiveDesc(engine, replace(op, training=False).with_any(*op.descs)), inputs)


def onednn_convolution(op: pl.ConvForward, src: Any, weights: Any, bias: Any = None) -> Side:
    """With prepacked weights and channels-last data."""
    weights = weights.flatten(0, 1) if op.has_group_dim else weights
    # PyTorch pads both ends alike. Where that gives another size, the check of the result fails.
    window = *zip(*((axis.before, axis.stride, axis.dilation) for axis in op.axes)), op.groups
    src = src.contiguous(memory_format=torch.channels_last)
    weights = torch.ops.mkldnn._reorder_convolution_weight(weights, *window, src.shape)
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return Side("oneDNN", lambda: convolve(src, weights, bias, *window, "none", [], ""))


def _network(shapes: str, title: str, batch: int, **row: Any) -> Suite:
    problems = partial(bench_problems, ["--conv", f"--mb={batch}", f"--batch={shapes}"], against_onednn)
    name = shapes + f"-batch{batch}" * (batch > 1)
    return Suite(name, f"{title}, batch {batch}", "oneDNN", problems, summary="sum", **row)


SUITES = [
    *(_network("resnet50", "ResNet-50", batch, position=10, target=1.3, floor=0.85) for batch in (1, 8)),
    *(_network("vgg19", "VGG-19", batch, position=20, target=2.3) for batch in (1, 8)),
]
