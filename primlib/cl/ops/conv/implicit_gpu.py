"""Convolution in all three directions on the GPU family's contraction core."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.gemm_gpu.planner import FACTOR_TYPES, Core, fma_core, mma_core, plans
from primlib.cl.device import Device
from primlib.cl.ops.conv import lowering
from primlib.cl.ops.conv.support import factors, require_direct
from primlib.cl.ops.conv.unreached import launch_unreached
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require_elements, resolve_layouts
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp


@implementation("cl:conv:mma_gpu")
def conv_mma(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    _require_tiled(op, device)
    core = mma_core(device, attr, **factors(op))
    if isinstance(op, ConvForward) and op.weights.dtype in ("s8", "u8"):  # matrix units read bytes fastest along k
        op = op.with_descs({"weights": op.weights.with_layout("abxc" if op.has_group_dim else "axb")})
    return _plans(op, attr, core)


@implementation("cl:conv:tiled_gpu", takes=("semiring",))
def conv_tiled(op: ConvOp, attr: Attr, device: Device) -> Iterator[Plan]:
    _require_tiled(op, device)
    return _plans(op, attr, fma_core(device))


def _require_tiled(op: ConvOp, device: Device) -> None:
    device.require_family("gpu")
    require_direct(op, FACTOR_TYPES)
    require_elements(op)


def _plans(op: ConvOp, attr: Attr, core: Core) -> Iterator[Plan]:
    """Left open, images are channels last, and weights have the output channels innermost."""
    src, weights, dst = op.roles
    images = {src: "axb", dst: "axb"} if op.descs[src].is_any else {}
    descs = resolve_layouts(op, attr, **images, **{weights: "axcb" if op.has_group_dim else "xba"})
    if isinstance(op, ConvForward):
        return plans(descs, [(core, lowering.forward(op, descs, attr))])
    if isinstance(op, ConvBackwardWeights):
        bias = [(fma_core(core.device), lowering.backward_bias(op, descs, attr))] if op.diff_bias else []
        return plans(descs, [(core, lowering.backward_weights(op, descs, attr)), *bias])
    assert isinstance(op, ConvBackwardData)
    products = lowering.backward_data(op, descs, attr)
    is_covered = sum(product.batches * product.m * product.n for product in products) == op.diff_src.size
    rest = () if is_covered else (launch_unreached(op, products[0].epilogue, core.device, 4),)
    return plans(descs, [(core, product) for product in products], rest)
