"""Convolution in all three directions on the GPU family's contraction core."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.gemm_gpu.planner import Core, plans
from primlib.cl.cores.gemm_gpu.variants import FACTOR_TYPES, dot_core, fma_core, mma_core
from primlib.cl.device import Device
from primlib.cl.ops.conv import lowering
from primlib.cl.ops.conv.support import channels_last_if_open, factors, require_direct
from primlib.cl.ops.conv.unreached import unreached_launches
from primlib.cl.plan import Plan
from primlib.layout import MemoryDesc
from primlib.planning.implementation import implementation
from primlib.planning.require import require_elements, resolve_layouts
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp


@implementation("cl:conv:mma_gpu")
def conv_mma(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    _require_tiled(op, device)
    return _plans_with_whole_pixels(op, attr, mma_core(device, op, attr, *factors(op)))


@implementation("cl:conv:dot_gpu")
def conv_dot(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    _require_tiled(op, device)
    return _plans_with_whole_pixels(op, attr, dot_core(device, op, attr, *factors(op)))


@implementation("cl:conv:tiled_gpu", takes=("semiring",))
def conv_tiled(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    _require_tiled(op, device)
    return _plans(op, attr, fma_core(device))


def _require_tiled(op: ConvOp, device: Device) -> None:
    device.require_family("gpu")
    require_direct(op, FACTOR_TYPES)
    require_elements(op)


def _plans_with_whole_pixels(op: ConvOp, attr: Attr, core: Core) -> Iterator[Plan]:
    """The plans of a variant whose products are cheap beside its loads.

    An image with 3 channels would be loaded one element at a time. If the layouts are open, both factors get a fourth
    channel of zeros as their padding, and a pixel is then one load.
    """
    is_stem = isinstance(op, ConvForward) and op.src.dims[1] == 3 and not op.has_group_dim and op.groups == 1
    is_open = all(desc.is_any for desc in factors(op).values())
    counts_channels = attr.zero_points or any(quant.mask & 2 for name, quant in attr.scales.items() if name != "dst")
    if not is_stem or not is_open or counts_channels:
        return _plans(op, attr, core)
    padded = {name: op.descs[name].with_layout("aBx4b") for name in ("src", "weights")}
    widened = op.with_tensors(op.descs | {name: _with_four_channels(desc) for name, desc in padded.items()})
    widened = widened.with_descs({"dst": op.descs["dst"].with_layout("axb")}) if op.descs["dst"].is_any else widened
    return (replace(plan, descs={**plan.descs, **padded}) for plan in _plans(widened, attr, core))


def _with_four_channels(desc: MemoryDesc) -> MemoryDesc:
    """The same memory as a tensor whose padding is a fourth channel."""
    return MemoryDesc((desc.dims[0], 4, *desc.dims[2:]), desc.dtype, "axb").with_varying(desc.varying)


def _plans(op: ConvOp, attr: Attr, core: Core) -> Iterator[Plan]:
    """Left open, images are channels last. Weights have the output channels innermost, or else those of the sum."""
    _, weights, _ = op.roles
    if core.prefers_k and isinstance(op, ConvForward):
        weights_layout = "abxc" if op.has_group_dim else "axb"
    else:
        weights_layout = "axcb" if op.has_group_dim else "xba"
    descs = resolve_layouts(op, attr, **channels_last_if_open(op), **{weights: weights_layout})
    if isinstance(op, ConvForward):
        return plans(descs, [(core, lowering.forward(op, descs, attr))])
    if isinstance(op, ConvBackwardWeights):
        bias = [(fma_core(core.device), lowering.backward_bias(op, descs, attr))] if op.diff_bias else []
        return plans(descs, [(core, lowering.backward_weights(op, descs, attr)), *bias])
    assert isinstance(op, ConvBackwardData)
    products = lowering.backward_data(op, descs, attr)
    rest = unreached_launches(op, products[0].epilogue, core.device, 4)
    return plans(descs, [(core, product) for product in products], rest)
