"""Suites of convolution besides the forward pass of a network: depthwise layers, gradients and plain layouts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import torch

import primlib as pl
from tools.comparison.sides import Side, blocked, primlib_side, random_inputs, tensors, torch_window
from tools.comparison.suite import Contest, Problem, Suite, bench_problems
from tools.comparison.suites.forward import against_onednn


def backward(kind: str, op: pl.ConvForward, engine: pl.Engine) -> Contest:
    """Pose the gradient of the "data" or of the "weights".

    As in training, both sides get the weights that their forward pass reads, and convert them within the call.
    """
    forward = pl.PrimitiveDesc(engine, dataclasses.replace(op.with_any(*op.descs), bias=None, training=True))
    pd = forward.backward(kind)
    inputs = random_inputs(op) | random_inputs(pd.op)
    ours = primlib_side(pd, {name: inputs[name] for name in inputs if name in pd.descs})

    given = tensors(inputs)
    weights = given["weights"].flatten(0, 1) if op.has_group_dim else given["weights"]
    padding, strides, dilation = torch_window(op)
    wanted = [kind == "data", kind == "weights", False]  # the gradients of src, weights and bias
    output_dims = pd.descs[pd.op.outputs[0].name].dims

    def peer(name: str, diff_dst: torch.Tensor, src: torch.Tensor, weights: torch.Tensor) -> Side:
        arguments = diff_dst, src, weights, None, strides, padding, dilation, False, [0, 0], op.groups, wanted
        start = partial(torch.ops.aten.convolution_backward.default, *arguments)
        return Side(name, start, output=lambda results: results[wanted.index(True)].to_dense().reshape(output_dims))

    peers = [
        peer("oneDNN", *map(_channels_last, (given["diff_dst"], given["src"], weights))),
        peer("oneDNN blocked", blocked(given["diff_dst"]), blocked(given["src"]), weights),
    ]
    return Contest(ours, peers)


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


def plain_images(op: pl.ConvForward, engine: pl.Engine) -> Contest:
    """Pose a src and dst in NCHW against the layouts that primlib prefers. The weights are packed for both."""
    inputs = random_inputs(op)
    preferred = dataclasses.replace(op, training=False).with_any(*op.descs)
    plain = dataclasses.replace(preferred, src=pl.MemoryDesc(op.src.dims), dst=pl.MemoryDesc(op.dst.dims))
    ours = primlib_side(pl.PrimitiveDesc(engine, plain), inputs, tolerance=4e-5)
    peer = primlib_side(pl.PrimitiveDesc(engine, preferred), inputs, tolerance=4e-5)
    return Contest(ours, [dataclasses.replace(peer, name="preferred")])


def _resnet50(contest: Callable[..., Contest], batch: int) -> Callable[[], Iterator[Problem]]:
    return partial(bench_problems, ["--conv", f"--mb={batch}", "--batch=resnet50"], contest)


def _depthwise_layers(batch: int) -> Iterator[Problem]:
    layers = bench_problems(["--conv", f"--mb={batch}", "--batch=mobilenet"], against_onednn)
    return (layer for layer in layers if layer.name.endswith("depthwise"))


def _depthwise_suite(name: str, batch: int) -> Suite:
    title = f"MobileNet's depthwise layers, batch {batch}"
    return Suite(name, title, "oneDNN", partial(_depthwise_layers, batch), position=40, summary="sum")


def _backward_suite(kind: str) -> Suite:
    title = f"ResNet-50, backward {kind}, batch 8"
    problems = _resnet50(partial(backward, kind), batch=8)
    return Suite(f"backward-{kind}", title, "oneDNN", problems, position=45, summary="sum")


def _nchw_suite() -> Suite:
    problems = _resnet50(plain_images, batch=1)
    return Suite("nchw", "ResNet-50 in NCHW, batch 1", "primlib, channels last", problems, position=50, summary="sum")


SUITES = [
    _depthwise_suite("depthwise", batch=1),
    _depthwise_suite("depthwise-batch8", batch=8),
    _backward_suite("data"),
    _backward_suite("weights"),
    _nchw_suite(),
]
