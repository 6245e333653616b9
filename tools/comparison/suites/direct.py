"""More of convolution: depthwise layers, the backward passes and plain layouts."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import partial

import torch

import primlib as pl
from tools.comparison.sides import Side, primlib_side, random_inputs, tensors
from tools.comparison.suite import Contest, Problem, Suite, bench_problems
from tools.comparison.suites.forward import against_onednn


def backward(kind: str, op: pl.ConvForward, engine: pl.Engine) -> Contest:
    """As in training: both sides get the weights that their forward pass reads, and convert them within the call."""
    forward = pl.PrimitiveDesc(engine, dataclasses.replace(op.with_any(*op.descs), bias=None, training=True))
    pd = forward.backward(kind)
    inputs = random_inputs(op) | random_inputs(pd.op)
    ours, given = primlib_side(pd, {name: inputs[name] for name in inputs if name in pd.descs}), tensors(inputs)
    src, weights, diff_dst = given["src"], given["weights"], given["diff_dst"]
    weights = weights.flatten(0, 1) if op.has_group_dim else weights
    padding, strides, dilation = zip(*((axis.before, axis.stride, axis.dilation) for axis in op.axes))
    wanted = [kind == "data", kind == "weights", False]
    options = None, strides, padding, dilation, False, [0, 0], op.groups, wanted
    last = [tensor.contiguous(memory_format=torch.channels_last) for tensor in (diff_dst, src, weights)]
    blocked = [_blocked(diff_dst), _blocked(src), weights]
    dims = pd.descs[pd.op.outputs[0].name].dims
    peers = [
        Side(
            name,
            partial(torch.ops.aten.convolution_backward.default, *arguments, *options),
            output=lambda gradients: gradients[wanted.index(True)].to_dense().reshape(dims),
        )
        for name, arguments in (("oneDNN", last), ("oneDNN blocked", blocked))
    ]
    return Contest(ours, peers)


def _blocked(image: torch.Tensor) -> torch.Tensor:
    """In the layout that oneDNN's own convolutions leave, which one that changes nothing gives."""
    identity = torch.eye(image.shape[1])[:, :, None, None]
    return torch.conv2d(image.to_mkldnn(), identity) if image.shape[1] > 3 else image.to_mkldnn()


def plain_images(op: pl.ConvForward, engine: pl.Engine) -> Contest:
    """NCHW src and dst against the layouts that primlib prefers. The weights are packed for both."""
    inputs, preferred = random_inputs(op), dataclasses.replace(op, training=False).with_any(*op.descs)
    plain = dataclasses.replace(preferred, src=pl.MemoryDesc(op.src.dims), dst=pl.MemoryDesc(op.dst.dims))
    ours, peer = (primlib_side(pl.PrimitiveDesc(engine, own), inputs, 4e-5) for own in (plain, preferred))
    return Contest(ours, [dataclasses.replace(peer, name="preferred")])


def _resnet50(contest: Callable[..., Contest], batch: int) -> Callable[[], Iterator[Problem]]:
    return partial(bench_problems, ["--conv", f"--mb={batch}", "--batch=resnet50"], contest)


def _depthwise_layers(batch: int) -> Iterator[Problem]:
    layers = bench_problems(["--conv", f"--mb={batch}", "--batch=mobilenet"], against_onednn)
    return (layer for layer in layers if layer.name.endswith("depthwise"))


SUITES = [
    *(
        Suite(
            name,
            f"MobileNet's depthwise layers, batch {batch}",
            "oneDNN",
            partial(_depthwise_layers, batch),
            40,
            "sum",
            1.0,
        )
        for name, batch in (("depthwise", 1), ("depthwise-batch8", 8))
    ),
    *(
        Suite(
            f"backward-{kind}",
            f"ResNet-50, backward {kind}, batch 8",
            "oneDNN",
            _resnet50(partial(backward, kind), 8),
            position=45,
            summary="sum",
            target=0.9,
        )
        for kind in ("data", "weights")
    ),
    Suite("nchw", "ResNet-50 in NCHW, batch 1", "primlib, channels last", _resnet50(plain_images, 1), 50, "sum", 0.8),
]
