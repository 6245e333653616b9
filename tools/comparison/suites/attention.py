"""Attention, against PyTorch's fused kernel."""

from __future__ import annotations

from functools import partial

import torch

import primlib as pl
from tools.comparison.sides import Side, primlib_side, random_inputs, tensors
from tools.comparison.suite import Contest, Suite, bench_problems

PROBLEMS = """
1x12x128x32:1x12x128x32:1x12x128x32:1x1x1x128n"minilm" 8x12x128x64:8x12x128x64:8x12x128x64n"bert"
1x12x197x64:1x12x197x64:1x12x197x64n"vit" 1x32x1x128:1x8x2048x128:1x8x2048x128n"decode"
--causal=true 1x12x1024x64:1x12x1024x64:1x12x1024x64n"gpt2"
"""


def against_pytorch(op: pl.Attention, engine: pl.Engine) -> Contest:
    inputs = random_inputs(op)
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=bool(op.causal), enable_gqa=True)
    peer = Side("PyTorch", partial(attend, *tensors(inputs).values()))
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), [peer])


_problems = partial(bench_problems, ["--attention", *PROBLEMS.split()], against_pytorch)
SUITES = [Suite("attention", "attention", "PyTorch", _problems, position=68)]
