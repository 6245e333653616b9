"""Whole networks' forward convolutions, against oneDNN. Both sides choose their layouts and pack their weights."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import torch

import primlib as pl
from primlib.bench.check.data import Arrays
from tools.comparison.sides import Side, primlib_side, random_inputs, tensors, torch_window
from tools.comparison.suite import Contest, Suite, bench_problems


def against_onednn(op: pl.ConvForward, engine: pl.Engine) -> Contest:
    inputs = random_inputs(op)
    return Contest(primlib_inference(op, engine, inputs), [onednn_convolution(op, **tensors(inputs))])


def primlib_inference(op: pl.ConvForward, engine: pl.Engine, inputs: Arrays) -> Side:
    return primlib_side(pl.PrimitiveDesc(engine, replace(op, training=False).with_any(*op.descs)), inputs)


def onednn_convolution(op: pl.ConvForward, src: Any, weights: Any, bias: Any = None) -> Side:
    """Make oneDNN's side, with its weights packed ahead and its data channels-last."""
    weights = weights.flatten(0, 1) if op.has_group_dim else weights
    window = *torch_window(op), op.groups
    src = src.contiguous(memory_format=torch.channels_last)
    weights = torch.ops.mkldnn._reorder_convolution_weight(weights, *window, src.shape)
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return Side("oneDNN", lambda: convolve(src, weights, bias, *window, "none", [], ""))


def _network(shapes: str, title: str, batch: int, position: int) -> Suite:
    problems = partial(bench_problems, ["--conv", f"--mb={batch}", f"--batch={shapes}"], against_onednn)
    name = shapes if batch == 1 else f"{shapes}-batch{batch}"
    return Suite(name, f"{title}, batch {batch}", "oneDNN", problems, position, summary="sum")


SUITES = [
    _network("resnet50", "ResNet-50", batch=1, position=10),
    _network("resnet50", "ResNet-50", batch=8, position=10),
    _network("vgg19", "VGG-19", batch=1, position=20),
    _network("vgg19", "VGG-19", batch=8, position=20),
]
