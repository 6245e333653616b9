"""Reorders that transpose. The source is 8 MB, or 4 times the last-level cache."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import torch

import primlib as pl
from primlib.bench.check.reference import load
from tools.comparison.bandwidth import SIZES, TOLERANCE, source_dims, values
from tools.comparison.sides import Side, blocked, memories_side
from tools.comparison.suite import Contest, Problem, Suite

IMAGE = (64, 56, 56)
REORDERS = {  # an item of the source, and the two layouts
    "nchw-to-nhwc": (IMAGE, "abx", "axb"),
    "nhwc-to-nchw": (IMAGE, "axb", "abx"),
    "blocked-to-nchw": (IMAGE, "blocked", "abx"),
    "matrix": ((2048,), "ab", "ba"),
}


def _contest(name: str, size: str, engine: pl.Engine) -> Contest:
    item, source, target = REORDERS[name]
    dims = source_dims(item, size, engine)
    lanes = engine.backend.device.lanes
    src = pl.MemoryDesc(dims, layout=f"aBx{lanes}b" if source == "blocked" else source)
    dst = pl.MemoryDesc(dims, layout=target)
    tensor = values(dst if src.is_blocked else src, "src")  # strides cannot describe a blocked source
    out = values(dst, "dst")
    pd = pl.PrimitiveDesc(engine, pl.Reorder(src, dst))
    ours = memories_side(pd, load(pd, {"src": tensor.numpy()}), ["dst"], TOLERANCE)
    if not src.is_blocked:
        return Contest(ours, [Side("PyTorch", lambda: out.copy_(tensor))])
    # PyTorch sees the blocks as a dim of their own, which lies innermost in memory.
    blocks = tensor.unflatten(1, (-1, lanes)).movedim(2, -1).contiguous().movedim(-1, 2)
    native = Side("PyTorch", partial(torch.Tensor.copy_, out.unflatten(1, (-1, lanes)), blocks), output=lambda _: out)
    return Contest(ours, [native, Side("oneDNN", blocked(tensor).to_dense)])


def _problems() -> Iterator[Problem]:
    for name, size in itertools.product(REORDERS, SIZES):
        yield Problem(f"{name}-{size}", partial(_contest, name, size))


SUITES = [Suite("reorder", "reorder", "PyTorch, oneDNN", _problems, position=71)]
