"""The contestants: primlib and its peers, each set up to run one problem on the same values."""

from __future__ import annotations

import ctypes
import dataclasses
import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import primlib as pl
from primlib.bench.data import Arrays
from primlib.bench.reference import load

TOLERANCE = 2e-5  # of the largest output
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h

Problem = pl.ConvForward | pl.Matmul


@dataclass(frozen=True)
class Side:
    name: str
    start: Callable[[], Any]
    finish: Callable[[], Any] = lambda: None  # waits for the runs that were started
    output: Callable[[Any], Any] = np.asarray  # from what `start` returned

    def is_right(self, expected: np.ndarray) -> bool:
        result = self.start()
        self.finish()
        got = self.output(result)
        return got.shape == expected.shape and bool(abs(got - expected).max() <= TOLERANCE * abs(expected).max())


def prepare_peers(threads: int) -> None:
    """PyTorch allocates a convolution's output on each call. Keep freed memory, so that it meets no page faults."""
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(M_MMAP_MAX, 0)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def primlib_side(engine: pl.Engine, op: Problem, inputs: Arrays, packed: bool) -> Side:
    """With `packed`, primlib chooses every layout. Without, all tensors are row-major."""
    descs = {name: pl.MemoryDesc(desc.dims, layout="any" if packed else None) for name, desc in op.descs.items()}
    pd = pl.PrimitiveDesc(engine, dataclasses.replace(op, **descs))  # type: ignore[arg-type]
    primitive, stream, memories = pl.Primitive(pd), pl.Stream(engine), load(pd, inputs)
    return Side(
        "primlib", lambda: primitive.execute(stream, **memories), stream.wait, lambda _: memories["dst"].to_numpy()
    )


def peers(op: Problem, inputs: Arrays, packed: bool) -> list[Side]:
    """Those that take row-major tensors or, with `packed`, those that get to prepare theirs."""
    tensors = {name: torch.from_numpy(array).clone() for name, array in inputs.items()}  # a clone is aligned
    if isinstance(op, pl.ConvForward):
        return [_convolution(op, packed, **tensors)]
    return _packed_matmuls(**tensors) if packed else _plain_matmuls(op, **tensors)


def _convolution(op: pl.ConvForward, packed: bool, src: Any, weights: Any, bias: Any = None) -> Side:
    weights = weights.flatten(0, 1) if op.has_group_dim else weights
    # PyTorch pads both ends alike. Where that gives another size, the check of the result fails.
    padding, strides, dilation = zip(*((axis.before, axis.stride, axis.dilation) for axis in op.axes))
    if not packed:
        return Side("PyTorch", lambda: torch.conv2d(src, weights, bias, strides, padding, dilation, op.groups))
    window = padding, strides, dilation, op.groups
    src = src.contiguous(memory_format=torch.channels_last)
    weights = torch.ops.mkldnn._reorder_convolution_weight(weights, *window, src.shape)
    convolve = torch.ops.mkldnn._convolution_pointwise.default
    return Side("oneDNN", lambda: convolve(src, weights, bias, *window, "none", [], ""))


def _plain_matmuls(op: pl.Matmul, src: Any, weights: Any) -> list[Side]:
    dst = torch.empty(op.dst.dims)
    a, b, out = src.numpy(), weights.numpy(), dst.clone().numpy()
    return [
        Side("NumPy", lambda: np.matmul(a, b, out=out)),
        Side("PyTorch", lambda: torch.matmul(src, weights, out=dst)),
    ]


def _packed_matmuls(src: Any, weights: Any) -> list[Side]:
    if weights.ndim > 2:
        return []
    weights = torch.ops.mkldnn._reorder_linear_weight(weights.T.contiguous(), len(src))
    linear = torch.ops.mkldnn._linear_pointwise.default
    return [Side("oneDNN", lambda: linear(src, weights, None, "none", [], ""))]
