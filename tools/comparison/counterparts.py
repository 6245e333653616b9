"""A contest for any common op, in any direction, layout and type, against the PyTorch function that computes it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import primlib as pl
from primlib.bench.check.reference import load
from primlib.op import Op
from tools.comparison.bandwidth import backward_runner, noise
from tools.comparison.sides import Side, memories_side
from tools.comparison.suite import Contest

TYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
# Each side rounds its 16-bit results on its own, and PyTorch rounds some partial sums too.
TOLERANCES = {"f64": 1e-6, "f32": 1e-4, "f16": 1e-2, "bf16": 5e-2}
ELTWISE = {"relu": torch.relu, "gelu_erf": functional.gelu, "tanh_use_dst_for_bwd": torch.tanh}
BINARY = {"add": torch.add, "mul": torch.mul}
REDUCTIONS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}
LINEAR_MODES = {3: "linear", 4: "bilinear", 5: "trilinear"}


def against_pytorch(direction: str, op: Op, engine: pl.Engine) -> Contest:
    """Pose a forward op, or its gradient of the "data" or of the "weights".

    PyTorch gets the same layouts. It has no blocked ones, so for those it runs in both NCHW and NHWC.
    """
    pd = pl.PrimitiveDesc(engine, op)
    outputs = [output.name for output in op.outputs]
    inputs = {name: _values(desc, name) for name, desc in pd.descs.items() if name not in outputs}
    memories = load(pd, {name: tensor.double().numpy() for name, tensor in inputs.items()})
    tolerance = TOLERANCES[pd.descs["dst"].dtype]
    ours = memories_side(pd, memories, ["dst"], tolerance)
    wanted: list[str] = []
    if direction != "forward":
        ours.start()  # the forward pass leaves what the backward one reads
        ours.finish()
        backward = pd.backward(direction)
        wanted = [name for name in inputs if f"diff_{name}" in backward.descs]
        inputs["diff_dst"] = _values(pd.descs["dst"], "diff_dst")
        memories = _backward_memories(backward, memories, inputs["diff_dst"])
        ours = memories_side(backward, memories, [f"diff_{name}" for name in wanted], tolerance)

    descs = {**pd.descs, "diff_dst": pd.descs["dst"]}
    peers = []
    for stand_in in ["abx", "axb"] if pd.descs["dst"].is_blocked else ["abx"]:
        laid_out = {name: _laid_out(tensor, descs[name], stand_in) for name, tensor in inputs.items()}
        peers.append(Side("PyTorch", _runner(op, laid_out, wanted), tolerance=tolerance))
    return Contest(ours, peers)


def _values(desc: pl.MemoryDesc, name: str) -> Any:
    values = np.resize(np.roll(noise(), sum(name.encode())), desc.dims)
    return torch.from_numpy(abs(values) + 0.5 if name == "variance" else values).to(TYPES[desc.dtype])


def _laid_out(tensor: Any, desc: pl.MemoryDesc, stand_in: str) -> Any:
    if desc.is_blocked or desc.packing:
        desc = pl.MemoryDesc(desc.dims, desc.dtype, stand_in)
    return torch.empty_strided(desc.dims, desc.strides, dtype=tensor.dtype).copy_(tensor)


def _backward_memories(pd: pl.PrimitiveDesc, kept: dict[str, pl.Memory], gradient: Any) -> dict[str, pl.Memory]:
    memories = load(pd, {"diff_dst": gradient.double().numpy()})
    for name in pd.descs.keys() & kept.keys():
        memories[name].write(kept[name].to_numpy())
    return memories


def _runner(op: Op, inputs: dict[str, Any], wanted: list[str]) -> Callable[[], Any]:
    """Return a function that computes dst or, if any are `wanted`, the gradients of those inputs."""
    gradient = inputs.pop("diff_dst", None)
    leaves = [inputs[name].requires_grad_() for name in wanted]
    forward = functools.partial(FUNCTIONS[type(op)], op, **inputs)
    if not wanted:
        return forward
    backward = backward_runner(forward(), leaves, gradient)
    return lambda: _present(backward())


def _present(gradients: Any) -> tuple[Any, ...]:
    gradients = gradients if isinstance(gradients, tuple) else (gradients,)
    return tuple(gradient for gradient in gradients if gradient is not None)


def _window(op: Any) -> dict[str, list[int]]:
    return {"stride": [axis.stride for axis in op.axes], "padding": [axis.before for axis in op.axes]}


def _conv(op: Any, src: Any, weights: Any, bias: Any = None) -> Any:
    weights = weights.flatten(0, 1) if op.has_group_dim else weights
    bias = None if bias is None else bias.to(src.dtype)
    function = getattr(functional, f"conv{len(op.axes)}d")
    return function(src, weights, bias, dilation=op.dilation, groups=op.groups, **_window(op))


def _deconv(op: Any, src: Any, weights: Any, bias: Any = None) -> Any:
    weights = weights.transpose(1, 2).flatten(0, 1) if op.has_group_dim else weights.transpose(0, 1)
    function = getattr(functional, f"conv_transpose{len(op.axes)}d")
    return function(src, weights, bias, dilation=op.dilation, groups=op.groups, **_window(op))


def _pool(op: Any, src: Any) -> Any:
    function = getattr(functional, f"{op.algorithm[:3]}_pool{len(op.axes)}d")
    options = {"count_include_pad": False} if op.algorithm == "avg_exclude_padding" else {}
    return function(src, [axis.kernel for axis in op.axes], **_window(op), **options)


def _resampling(op: Any, src: Any) -> Any:
    mode = LINEAR_MODES[src.ndim] if op.algorithm == "linear" else "nearest-exact"
    return functional.interpolate(src, op.dst.dims[2:], mode=mode)


def _batch_norm(op: Any, src: Any, scale: Any, shift: Any, mean: Any = None, variance: Any = None) -> Any:
    return torch.native_batch_norm(src, scale, shift, mean, variance, mean is None, 0.1, op.epsilon)[0]


def _reduction(op: Any, src: Any) -> Any:
    dims = [dim for dim, size in enumerate(op.dst.dims) if size == 1]
    return REDUCTIONS[op.algorithm](src, dims, keepdim=True)


FUNCTIONS: dict[type[Op], Callable[..., Any]] = {
    pl.ConvForward: _conv,
    pl.DeconvForward: _deconv,
    pl.PoolForward: _pool,
    pl.ResamplingForward: _resampling,
    pl.BatchNormForward: _batch_norm,
    pl.Reduction: _reduction,
    pl.Matmul: lambda op, src, weights: src @ weights,
    pl.InnerProductForward: lambda op, src, weights, bias=None: functional.linear(
        src.flatten(1), weights.flatten(1), bias
    ),
    pl.SoftmaxForward: lambda op, src: (torch.log_softmax if op.is_log else torch.softmax)(src, op.axis),
    pl.LayerNormForward: lambda op, src, scale, shift: functional.layer_norm(
        src, src.shape[-1:], scale, shift, op.epsilon
    ),
    pl.GroupNormForward: lambda op, src, scale, shift: functional.group_norm(src, op.groups, scale, shift, op.epsilon),
    pl.EltwiseForward: lambda op, src: ELTWISE[op.algorithm](src),
    pl.Binary: lambda op, src_0, src_1: BINARY[op.algorithm](src_0, src_1),
    pl.PreluForward: lambda op, src, weights: functional.prelu(src, weights.flatten()),
    pl.Concat: lambda op, **sources: torch.cat(list(sources.values()), op.axis),
    pl.ShuffleForward: lambda op, src: functional.channel_shuffle(src, src.shape[1] // op.group_size),
}
