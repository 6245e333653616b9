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
from tools.comparison.sides import Side, blocked, memories_side
from tools.comparison.suite import Contest, Problem

# The bytes of the source, from the bytes of the last-level cache.
SIZES: dict[str, Callable[[int], int]] = {"8MB": lambda cache: 2**23, "4xLLC": lambda cache: 4 * cache}
TAGS = {"nchw": "abx", "nhwc": "axb", "rows": "ab"}
PERIOD = 1_000_003  # the random values repeat after this many; it is a prime, so that no two rows or images are alike
TOLERANCE = 1e-4  # the peers' sums over half a million values are no more accurate


@dataclass(frozen=True)
class Workload:
    """One primitive, which makes a problem for each direction, layout and size."""

    name: str
    item: tuple[int, ...]  # the dims of one image or row; the source has as many of them as its size needs
    op: Callable[[pl.MemoryDesc], Op]  # makes the forward op for a source
    forms: Sequence[Callable[..., Any]]  # the ways to compute it in PyTorch, on the op's inputs by name
    layouts: Sequence[str] = ("nchw", "nhwc")
    directions: Sequence[str] = ("forward", "backward")  # "training" is a forward pass that prepares a backward one
    onednn: Sequence[str] = ("forward", "training", "backward")  # those in which the first form takes oneDNN's tensors


def problems(works: Sequence[Workload]) -> Iterator[Problem]:
    for work in works:
        for direction, layout, size in itertools.product(work.directions, work.layouts, SIZES):
            contest = functools.partial(_contest, work, direction, layout, size)
            yield Problem(f"{work.name}-{direction}-{layout}-{size}", contest)


def source_dims(item: Sequence[int], size: str, engine: pl.Engine) -> tuple[int, ...]:
    nbytes = SIZES[size](engine.backend.device.cache)
    item_bytes = 4 * math.prod(item)
    return math.ceil(nbytes / item_bytes), *item


def values(desc: pl.MemoryDesc, name: str) -> Any:
    """Make a tensor of normal values for the argument `name`, laid out as `desc` says. A variance is positive."""
    drawn = np.roll(noise(), sum(name.encode()))  # so that each argument has other values
    flat = torch.from_numpy(abs(drawn) + 0.5 if name == "variance" else drawn)
    flat = flat.repeat(math.ceil(desc.size / PERIOD))[: desc.size]
    return flat.as_strided(desc.dims, desc.strides)


@functools.cache
def noise() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(PERIOD, np.float32)


def _contest(work: Workload, direction: str, layout: str, size: str, engine: pl.Engine) -> Contest:
    op = work.op(pl.MemoryDesc(source_dims(work.item, size, engine), layout=TAGS[layout]))
    if "training" in op.parameters and direction != "forward":
        op = replace(op, training=True)  # type: ignore[call-arg]
    pd = pl.PrimitiveDesc(engine, op)
    outputs = [output.name for output in op.outputs]
    inputs = {name: values(desc, name) for name, desc in pd.descs.items() if name not in outputs}
    memories = load(pd, {name: tensor.numpy() for name, tensor in inputs.items()})
    ours = memories_side(pd, memories, ["dst"], TOLERANCE)
    gradient = None
    if direction == "backward":
        ours.start()  # the forward pass leaves what the backward one reads
        ours.finish()
        gradient = values(pd.descs["dst"], "diff_dst")
        ours = _our_backward(pd, memories, list(inputs), gradient)
    peers = [_peer("PyTorch", form, inputs, gradient, direction) for form in work.forms]
    if direction in work.onednn:
        convert = blocked if layout == "nhwc" else torch.Tensor.to_mkldnn
        inputs = {name: convert(tensor) if tensor.ndim > 1 else tensor for name, tensor in inputs.items()}
        peers.append(_peer("oneDNN", work.forms[0], inputs, None if gradient is None else convert(gradient), direction))
    return Contest(ours, peers)


def _our_backward(forward: pl.PrimitiveDesc, kept: dict[str, pl.Memory], inputs: Sequence[str], gradient: Any) -> Side:
    """Make the side that computes the gradient of each input, from the memories that the forward pass has `kept`."""
    pd = forward.backward("weights" if "scale" in inputs else "data")
    memories = {name: kept.get(name) or pl.Memory(desc, pd.engine) for name, desc in pd.descs.items()}
    memories["diff_dst"].write(gradient.numpy())
    return memories_side(pd, memories, [f"diff_{name}" for name in inputs], TOLERANCE)


def _peer(name: str, form: Callable[..., Any], inputs: dict[str, Any], gradient: Any, direction: str) -> Side:
    """Make a side that runs in PyTorch. Unless it is called "oneDNN", PyTorch must use its own kernels."""
    inputs = {key: tensor.detach().requires_grad_(direction != "forward") for key, tensor in inputs.items()}
    run: Callable[[], Any] = functools.partial(form, **inputs)
    if direction == "backward":
        run = backward_runner(run(), list(inputs.values()), gradient)

    def start() -> Any:
        torch.backends.mkldnn.enabled = name == "oneDNN"  # type: ignore[assignment]
        try:
            return run()
        finally:
            torch.backends.mkldnn.enabled = True  # type: ignore[assignment]

    return Side(name, start, output=_dense, tolerance=TOLERANCE)


def backward_runner(result: Any, leaves: list[Any], gradient: Any) -> Callable[[], Any]:
    """Return a function that runs the backward pass. A single node is called directly, without autograd's overhead."""
    node = result.grad_fn
    is_single_node = all(hasattr(earlier, "variable") for earlier, _ in node.next_functions if earlier)
    if not is_single_node:
        return functools.partial(torch.autograd.grad, result, leaves, gradient, retain_graph=True)
    unused_outputs = len(node._input_metadata) - 1
    gradients = [gradient] + [None] * unused_outputs
    return torch.no_grad()(lambda: node(*gradients))


def _dense(outputs: Any) -> tuple[Any, ...]:
    return tuple(output.detach().to_dense() for output in (outputs if isinstance(outputs, tuple) else [outputs]))
