"""Eltwise is its algorithm's formula. Only ReLU on s32 has a template, because it must not go through floats."""

from __future__ import annotations

from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.elementwise.formula import describe_formula
from primlib.cl.cores.elementwise.part import Kernels
from primlib.cl.device import Device
from primlib.op import Descs, Op
from primlib.primitives.eltwise import EltwiseForward


def describe(op: Op, attr: Attr, descs: Descs, device: Device) -> Kernels:
    kernels = describe_formula(op, attr, descs, device)
    if not (isinstance(op, EltwiseForward) and op.algorithm == "relu" and op.src.dtype == op.dst.dtype == "s32"):
        return kernels
    part = kernels[0][0]
    if part.epilogue.formula != op.formula:  # post-ops need floats anyway
        return kernels
    return [[replace(part, template="ops/eltwise/relu_s32.cl.mako")]]
