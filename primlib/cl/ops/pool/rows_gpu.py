"""Pooling on a GPU with a window that is too large for the registers, and is therefore taken a row at a time."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.cores.stencil import window_rows
from primlib.cl.cores.stencil.gpu import MAXIMUM, SUM, GpuStencilKernel
from primlib.cl.cores.stencil.gpu_tiles import fitting_tiles, inputs_under, row_shapes
from primlib.cl.cores.stencil.scalar_code import ScalarCode, sum_of
from primlib.cl.cores.stencil.stencil import Stencil, inputs_of
from primlib.cl.cores.stencil.tile import StencilTile
from primlib.cl.device import Device
from primlib.cl.index import Index
from primlib.expr import Expr, maximum
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.primitives.pool import PoolForward


def can_take_rows(op: PoolForward) -> bool:
    """Whether the rows' results are all that an output needs. A winner is more, and so is a divisor that varies."""
    if op.workspace or window_rows.rows_of_output(op.axes) == 1:
        return False
    may_meet_padding = any(axis.before > 0 or axis.after > 0 for axis in op.axes)
    return op.algorithm != "avg_exclude_padding" or not may_meet_padding


def row_live_values(op: PoolForward, tile: StencilTile) -> int:
    return inputs_under(tile, window_rows.one_row(op.axes)) + tile.size


def row_kernels(op: PoolForward, attr: Attr, descs: Descs, tiled: MemoryDesc, device: Device) -> list[GpuStencilKernel]:
    """A kernel for each tile of `tiled`, which is dst at a size that stands for its own."""
    epilogue = Epilogue.of(descs, attr)
    if op.algorithm == "max":
        rule, merge = _row_maximum, MAXIMUM
    else:
        rule, merge = _row_sum, SUM
        epilogue = replace(epilogue, formula=epilogue.formula.substitute(value=VALUE / op.taps))
    stencil = Stencil(op, rule, inputs_of(descs, "src"), (epilogue,))
    tiles = fitting_tiles(tiled, row_shapes(tiled), op.axes[-1].kernel, functools.partial(row_live_values, op), device)
    return [GpuStencilKernel(stencil, tile, window_rows.rows_of_output(op.axes), merge) for tile in tiles]


def _row_maximum(op: PoolForward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    return [functools.reduce(maximum, _read_row(op, code, element, fill=-math.inf))]


def _row_sum(op: PoolForward, code: ScalarCode, element: list[Index]) -> list[Expr]:
    return [sum_of(_read_row(op, code, element, fill=0))]


def _read_row(op: PoolForward, code: ScalarCode, element: list[Index], fill: float) -> list[Expr]:
    taps = window_rows.row_taps_of_output(op.axes, element[2:])
    return [code.read("src", [*element[:2], *tap.other_end], fill) for tap in taps]
