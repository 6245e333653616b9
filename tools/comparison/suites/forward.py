"""Whole networks' forward convolutions, against oneDNN. Both sides choose their layouts and pack their weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import primlib as pl
from primlib.bench.check.data import Arrays
from tools.comparison.sides import Side, blocked, primlib_side, random_inputs, tensors, torch_window
from tools.comparison.suite import Contest, Suite, bench_problems

NO_POST_OP = "none", [], ""  # type: ignore[var-annotated]


def against_onednn(op: pl.ConvForward, engine: pl.Engine) -> Contest:
    inputs = random_inputs(op)
    return Contest(primlib_inference(op, engine, inputs), onednn_convolutions(op, inputs))


def primlib_inference(op: pl.ConvForward, engine: pl.Engine, inputs: Arrays) -> Side:
    return primlib_side(pl.PrimitiveDesc(engine, replace(op, training=False).with_any(*op.descs)), inputs)


def onednn_convolutions(op: pl.ConvForward, inputs: Arrays) -> list[Side]:
    """Make oneDNN's sides, on channels-last data and on its blocked layout. Each has its weights packed ahead."""
    src, weights, bias, window = for_onednn(op, tensors(inputs))
    packed = torch.ops.mkldnn._reorder_convolution_weight(weights, *window, src.shape)
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    channels_last = partial(convolve, src, packed, bias, *window, *NO_POST_OP)

    reorder = getattr(torch.ops.aten, f"mkldnn_reorder_conv{src.ndim - 2}d_weight")
    packed = reorder(weights.to_mkldnn(), *window)
    in_blocks = partial(torch.mkldnn_convolution, blocked(src), packed, bias, *window)
    return [onednn_side("oneDNN", channels_last, op), onednn_side("oneDNN blocked", in_blocks, op)]


def for_onednn(op: Any, given: dict[str, Any]) -> tuple[Any, Any, Any, tuple[Any, ...]]:
    """Return a channels-last src, the weights, the bias and the window. A signal becomes an image of one row."""
    src = given["src"]
    weights = given["weights"].flatten(0, 1) if op.has_group_dim else given["weights"]
    padding, strides, dilation = torch_window(op)
    if len(op.axes) == 1:
        src, weights = src.unsqueeze(2), weights.unsqueeze(2)
        padding, strides, dilation = [0, *padding], [1, *strides], [1, *dilation]
    layout = torch.channels_last if src.ndim == 4 else torch.channels_last_3d
    return src.contiguous(memory_format=layout), weights, given.get("bias"), (padding, strides, dilation, op.groups)


def onednn_side(name: str, start: Callable[[], Any], op: Any) -> Side:
    return Side(name, start, output=lambda dst: dst.to_dense().reshape(op.dst.dims))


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
