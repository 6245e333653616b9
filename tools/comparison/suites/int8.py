"""u8 activations times s8 weights into f32, against oneDNN. Both sides choose their layouts and pack their weights."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import primlib as pl
from tools.comparison.sides import Side, primlib_side, tensors, torch_window
from tools.comparison.suite import Contest, Problem, Suite, bench_problems

ONEDNN = torch.ops.onednn


def against_onednn(op: pl.ConvForward | pl.Matmul, engine: pl.Engine) -> Contest:
    """Activations keep to 7 bits, because oneDNN saturates on more where there is no VNNI."""
    rng = np.random.default_rng(0)
    inputs = {"src": rng.integers(0, 128, op.src.dims, "u1"), "weights": rng.integers(-128, 128, op.weights.dims, "i1")}
    ours = primlib_side(pl.PrimitiveDesc(engine, dataclasses.replace(op, bias=None).with_any(*inputs, "dst")), inputs)
    src, weights = tensors(inputs).values()
    src_quant = 1.0, 0  # a scale and a zero point that change nothing
    weights_quant = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    f32_without_post_op = 1.0, 0, torch.float32, "none", [], ""
    bias = None
    if isinstance(op, pl.Matmul):
        packed = ONEDNN.qlinear_prepack(weights.T.contiguous(), src.shape)
        run = partial(ONEDNN.qlinear_pointwise, src, *src_quant, packed, *weights_quant, bias, *f32_without_post_op)
    else:
        padding, strides, dilation = torch_window(op)
        window = strides, padding, dilation, op.groups
        src = src.contiguous(memory_format=torch.channels_last)
        packed = ONEDNN.qconv_prepack(weights, torch.ones(1), *src_quant, *window, src.shape)
        operands = src, *src_quant, packed, *weights_quant, bias
        run = partial(ONEDNN.qconv_pointwise, *operands, *window, *f32_without_post_op)
    return Contest(ours, [Side("oneDNN", run)])


def _problems() -> Iterator[Problem]:
    layers = bench_problems(["--conv", "--dt=u8:s8:f32", "--batch=resnet50"], against_onednn)
    yield from (layer for layer in layers if layer.name.startswith("stage3"))
    products = ["128x768:768x3072", "1024x1024:1024x1024"]
    yield from bench_problems(["--matmul", "--dt=u8:s8:f32", *products], against_onednn)


SUITES = [Suite("int8", "int8: ResNet-50's third stage, and matmul", "oneDNN", _problems, position=60)]
