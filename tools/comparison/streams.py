"""Contests for memory-bound primitives, against PyTorch's own kernels and the oneDNN kernels that it exposes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

import primlib as pl
from primlib.bench.check.reference import load
from primlib.op import Op
from tools.comparison.sides import Side, memories_side
from tools.comparison.suite import Contest, Problem

SIZES: dict[str, Callable[[int], int]] = {"8MB": lambda cache: 2**23, "4xLLC": lambda cache: 4 * cache}  # of the source
TAGS = {"nchw": "abx", "nhwc": "axb", "rows": "ab"}
PERIOD = 1_000_003  # of the random values; a prime, so that no two rows or images are alike
TOLERANCE = 1e-4  # the peers' sums over half a million values are no more accurate


@dataclass(frozen=True)
class Work:
    """One primitive on a source of some number of `item`s."""

    name: str
    item: tuple[int, ...]
    op: Callable[[pl.MemoryDesc], Op]
    forms: Sequence[Callable[..., Any]]  # ways to say it in PyTorch, on the op's inputs by name
    layouts: Sequence[str] = ("nchw", "nhwc")
    directions: Sequence[str] = ("forward", "backward")  # "training" is a forward pass that prepares a backward one
    onednn: Sequence[str] = ("forward", "training", "backward")  # where the first form takes oneDNN's tensors


def problems(works: Sequence[Work]) -> Iterator[Problem]:
    for work in works:
        for direction, layout, size in itertools.product(work.directions, work.layouts, SIZES):
            contest = functools.partial(_contest, work, direction, layout, size)
            yield Problem(f"{work.name}-{direction}-{layout}-{size}", contest)


def source_dims(item: Sequence[int], size: str, engine: pl.Engine) -> tuple[int, ...]:
    return math.ceil(SIZES[size](engine.backend.device.cache) / (4 * math.prod(item))), *item


def values(desc: pl.MemoryDesc, name: str) -> Any:
    """A tensor of normal values, or of their magnitudes for a variance, that lies in memory as `desc` says."""
    noise = np.roll(_noise(), sum(name.encode()))
    flat = torch.from_numpy(abs(noise) + 0.5 if name == "variance" else noise)
    flat = flat.repeat(math.ceil(desc.size / PERIOD))[: desc.size]
    return flat.as_strided(desc.dims, desc.strides)


def blocked(tensor: Any) -> Any:
    """An image in the layout that oneDNN prefers, which only its convolution gives."""
    identity = torch.eye(tensor.shape[1])[:, :, None, None]
    return torch.conv2d(tensor.contiguous().to_mkldnn(), identity.to_mkldnn())


@functools.cache
def _noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(PERIOD, np.float32)


def _contest(work: Work, direction: str, layout: str, size: str, engine: pl.Engine) -> Contest:
    op = work.op(pl.MemoryDesc(source_dims(work.item, size, engine), layout=TAGS[layout]))
    if "training" in op.parameters and direction != "forward":
        op = replace(op, training=True)  # type: ignore[call-arg]
    pd, outputs = pl.PrimitiveDesc(engine, op), [output.name for output in op.outputs]
    inputs = {name: values(desc, name) for name, desc in pd.descs.items() if name not in outputs}
    memories = load(pd, {name: tensor.numpy() for name, tensor in inputs.items()})
    ours, gradient = memories_side(pd, memories, ["dst"], TOLERANCE), None
    if direction == "backward":
        ours.start()
        ours.finish()
        gradient, pd = values(pd.descs["dst"], "diff_dst"), pd.backward("weights" if "scale" in inputs else "data")
        memories = {name: memories.get(name) or pl.Memory(desc, engine) for name, desc in pd.descs.items()}
        memories["diff_dst"].write(gradient.numpy())
        ours = memories_side(pd, memories, [f"diff_{name}" for name in inputs], TOLERANCE)
    peers = [_peer("PyTorch", form, inputs, gradient, direction) for form in work.forms]
    if direction in work.onednn:
        convert = blocked if layout == "nhwc" else torch.Tensor.to_mkldnn
        inputs = {name: convert(tensor) if tensor.ndim > 1 else tensor for name, tensor in inputs.items()}
        peers.append(_peer("oneDNN", work.forms[0], inputs, None if gradient is None else convert(gradient), direction))
    return Contest(ours, peers)


def _peer(name: str, form: Callable[..., Any], inputs: dict[str, Any], gradient: Any, direction: str) -> Side:
    inputs = {key: tensor.detach().requires_grad_(direction != "forward") for key, tensor in inputs.items()}
    run: Callable[[], Any] = functools.partial(form, **inputs)
    if direction == "backward":
        run = _backward(run(), list(inputs.values()), gradient)

    def start() -> Any:
        torch.backends.mkldnn.enabled = name == "oneDNN"  # type: ignore[assignment]
        try:
            return run()
        finally:
            torch.backends.mkldnn.enabled = True  # type: ignore[assignment]

    return Side(name, start, output=_dense, tolerance=TOLERANCE)


def _backward(result: Any, leaves: list[Any], gradient: Any) -> Callable[[], Any]:
    """A single node is called directly, which spares it autograd's overhead."""
    node = result.grad_fn
    if not all(hasattr(before, "variable") for before, _ in node.next_functions if before):
        return functools.partial(torch.autograd.grad, result, leaves, gradient, retain_graph=True)
    gradients = [gradient, *[None] * (len(node._input_metadata) - 1)]
    return torch.no_grad()(lambda: node(*gradients))


def _dense(outputs: Any) -> tuple[Any, ...]:
    return tuple(output.detach().to_dense() for output in (outputs if isinstance(outputs, tuple) else [outputs]))
