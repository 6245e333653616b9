"""Which variant of the GPU's GEMM multiplies which factors, and with which table of tiles."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from primlib.attr import Attr
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_gpu.fma import FmaKernel
from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.matrix_unit import MatrixUnit, dot_product_unit, matrix_unit
from primlib.cl.cores.gemm_gpu.mma import MmaKernel
from primlib.cl.cores.gemm_gpu.planner import Core
from primlib.cl.cores.gemm_gpu.registers import RegisterKernel
from primlib.cl.cores.gemm_gpu.staged import StagedKernel
from primlib.cl.cores.gemm_gpu.tensor_core import TensorCore, has_tensor_cores
from primlib.cl.cores.gemm_gpu.tiles import FMA_CLASSES, DeviceClass, GpuTile
from primlib.cl.cores.gemm_gpu.unit_tiles import DOT_TILES, MMA_CLASS, STAGED_CLASSES
from primlib.cl.device import Device
from primlib.dtypes import BYTE_TYPES, DTYPES, FLOATS, FOUR_BITS
from primlib.op import Op
from primlib.planning.require import require, require_types, resolve_layouts

FACTOR_TYPES = (*FLOATS, *BYTE_TYPES, *FOUR_BITS)
HALF_TYPES = ("f16", "bf16")


def fma_core(device: Device) -> Core:
    """The GEMM on multiply-adds, which every device runs."""

    def kernel(problem: Contraction, tile: GpuTile) -> TileKernel:
        if tile.per_group > 1:
            return RegisterKernel(problem, tile)
        return FmaKernel(problem, tile, zigzag=device.vendor == "nvidia")

    return Core(device, _fma_class(device), kernel)


def dot_core(device: Device, op: Op, attr: Attr, *factors: str) -> Core:
    """The GEMM on four-way dot products, for the op's arguments named `factors`."""
    require_types(op, BYTE_TYPES, *factors)
    _require_late_scales(_dequantizations(op, attr, factors))
    return _staged(device, dot_product_unit(device))


def mma_core(device: Device, op: Op, attr: Attr, *factors: str) -> Core:
    """The GEMM on the device's matrix units, if they take the op's arguments named `factors`."""
    types = [op.descs[name].dtype for name in factors]
    named = " and ".join(f"{name} is {dtype}" for name, dtype in zip(factors, types))
    applied = _dequantizations(op, attr, factors)
    early = " and ".join(tensor.name for own in applied for tensor in own.tensors)

    if types == ["f32", "f32"]:
        require(attr.fpmath != "strict", f"{named}, and fpmath is strict; needs f16, bf16 or tf32")
        require(not early, f"{early} must be applied to each term; needs f16 or bf16 factors")
        return _pipelined(device, "tf32", "tf32")
    if set(types) <= set(BYTE_TYPES):
        _require_late_scales(applied)
        unit_type = "s8"
    else:
        unit_type = _half_type(types, named)
        may_round = attr.fpmath in (unit_type, "any")
        require(may_round or not early, f"{early} would round the terms to {unit_type}; needs fpmath {unit_type}")

    is_as_stored = not early and (unit_type == "s8" or types == [unit_type, unit_type])
    if is_as_stored and has_tensor_cores(device):
        return _pipelined(device, *types)
    unit = matrix_unit(device, unit_type)
    unit.require_subnormals(attr.fpmath)
    return _staged(device, unit)


def class_of(kernel: TileKernel, device: Device) -> DeviceClass:
    """The table from which a kernel's tile was chosen."""
    if isinstance(kernel, StagedKernel):
        return _staged(device, kernel.unit).table
    return MMA_CLASS if isinstance(kernel, MmaKernel) else _fma_class(device)


def _staged(device: Device, unit: MatrixUnit) -> Core:
    if unit.is_dot:
        table = replace(_fma_class(device), tiles=DOT_TILES if device.vendor in ("nvidia", "amd") else DOT_TILES[1:])
    else:
        table = STAGED_CLASSES[unit.kind, unit.members]
    return Core(device, table, partial(StagedKernel.of, unit=unit), prefers_k=True)


def _fma_class(device: Device) -> DeviceClass:
    if device.local_is_global and not device.is_cpu:
        return FMA_CLASSES["no_local_memory"]
    is_rdna = device.architecture.startswith("gfx1")
    return FMA_CLASSES["amd_rdna" if is_rdna else device.vendor]


def _pipelined(device: Device, a_type: str, b_type: str) -> Core:
    unit = TensorCore.of(device, a_type, b_type)
    return Core(device, MMA_CLASS, partial(MmaKernel.of, unit=unit), prefers_k=unit.is_integer)


def _half_type(types: list[str], named: str) -> str:
    """The 16-bit float that holds every value of both types. Each of them holds all narrower types exactly."""
    wide = {dtype for dtype in types if dtype in ("f32", *HALF_TYPES)}
    has_float = any(DTYPES[dtype].is_float for dtype in types)
    require(has_float and "f32" not in wide and len(wide) < 2, f"{named}; needs f16 or bf16, or two 8-bit integers")
    return wide.pop() if wide else "f16"


def _dequantizations(op: Op, attr: Attr, factors: tuple[str, ...]) -> list[Dequantization]:
    descs = resolve_layouts(op, attr)
    return [Dequantization.of(op, descs, attr, name) for name in factors]


def _require_late_scales(applied: list[Dequantization]) -> None:
    early = " and ".join(own.scales.name for own in applied if own.scales)
    require(not early, f"{early} must be applied to each term; needs scales that apply to a whole sum")
