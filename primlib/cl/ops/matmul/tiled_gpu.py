"""Matmul on the GPU family's contraction core."""

from __future__ import annotations

import string
from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.cores.gemm_gpu.planner import Core, plans
from primlib.cl.cores.gemm_gpu.variants import FACTOR_TYPES, dot_core, fma_core, mma_core
from primlib.cl.device import Device
from primlib.cl.ops.matmul.lowering import contraction
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require_elements, require_types, resolve_layouts
from primlib.primitives.matmul import Matmul


@implementation("cl:matmul:mma_gpu", takes=("int4", "fp4"))
def matmul_mma(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    _require_tiled(op, device)
    return _plans(op, attr, mma_core(device, op, attr, "src", "weights"))


@implementation("cl:matmul:dot_gpu")
def matmul_dot(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    _require_tiled(op, device)
    return _plans(op, attr, dot_core(device, op, attr, "src", "weights"))


@implementation("cl:matmul:tiled_gpu", takes=("int4", "fp4", "semiring"))
def matmul_tiled(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    _require_tiled(op, device)
    return _plans(op, attr, fma_core(device))


def _plans(op: Matmul, attr: Attr, core: Core) -> Iterator[Plan]:
    if core.prefers_k:
        *batch, rows, columns = list(string.ascii_lowercase[: op.weights.ndim])
        descs = resolve_layouts(op, attr, weights="".join([*batch, columns, rows]))
    else:
        descs = resolve_layouts(op, attr)
    return plans(descs, [(core, contraction(op, descs, attr))])


def _require_tiled(op: Matmul, device: Device) -> None:
    device.require_family("gpu")
    require_types(op, FACTOR_TYPES, "src", "weights")
    require_elements(op)
