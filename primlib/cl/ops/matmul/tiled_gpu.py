"""Matmul on the GPU family's contraction core."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.gemm_gpu.planner import FACTOR_TYPES, fma_core, mma_core, plans
from primlib.cl.device import Device
from primlib.cl.ops.matmul.lowering import contraction
from primlib.cl.plan import Plan
from primlib.op import Descs
from primlib.planning.require import require_elements, require_types, resolve_layouts
from primlib.primitives.matmul import Matmul
from primlib.runtime.backend import implementation


@implementation("cl:matmul:mma_gpu")
def matmul_mma(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _resolve(op, attr, device)
    return plans(descs, [(mma_core(device, attr, src=op.src, weights=op.weights), contraction(op, descs, attr))])


@implementation("cl:matmul:tiled_gpu", takes=("int4", "semiring"))
def matmul_tiled(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = _resolve(op, attr, device)
    return plans(descs, [(fma_core(device), contraction(op, descs, attr))])


def _resolve(op: Matmul, attr: Attr, device: Device) -> Descs:
    device.require_family("gpu")
    require_types(op, FACTOR_TYPES, "src", "weights")
    require_elements(op)
    return resolve_layouts(op, attr)
