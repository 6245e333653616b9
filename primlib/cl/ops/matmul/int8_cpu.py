"""Matmul of bytes on a CPU, by weights that lie in the panels which a dot-product instruction reads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.buckets import ANY_LENGTH
from primlib.cl.cores.contraction import VaryingAxis
from primlib.cl.cores.gemm_cpu.blocking import MANY_ROWS
from primlib.cl.cores.gemm_cpu.int8 import WORD, PixelGrid, choose_int8_arithmetic, choose_int8_tile, plan_int8_gemm
from primlib.cl.device import Device
from primlib.cl.index import var
from primlib.cl.ops.matmul import lowering
from primlib.cl.ops.matmul.resizing import gemm_formulas
from primlib.cl.plan import Plan
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_layouts
from primlib.primitives.matmul import Matmul
from primlib.tags import format_tag


@implementation("cl:matmul:int8_cpu")
def int8_cpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    arithmetic = choose_int8_arithmetic(op, attr, device)
    require(not op.weights.varying, "weights has varying dims; needs fixed ones")
    rows = MANY_ROWS if op.has_varying_dims else op.dst.size // op.dst.dims[-1]
    tile = choose_int8_tile(device, arithmetic, rows, op.dst.dims[-1])
    *batch, k, n = range(op.weights.ndim)
    panels = format_tag((*batch, n, k), ((n, tile.nr), (k, WORD)))
    descs = require_layouts(op, attr, weights=panels)

    contraction = replace(lowering.contraction(op, descs, attr, ANY_LENGTH), arithmetic=arithmetic)
    require(not contraction.varies("k"), "the last dim of src is varying; needs a fixed one")
    if not contraction.varies("m"):  # M is a launch argument all the same
        contraction = replace(contraction, varying=(VaryingAxis("m", unit=1, bucket=MANY_ROWS), *contraction.varying))
    image = PixelGrid(contraction.a.substitute(m=var("line"), k=var("channel")), contraction.k)
    gemm = plan_int8_gemm(contraction, image, tile)
    launches = (gemm.launch(device),)
    yield Plan(descs, launches, gemm.label, formulas=gemm_formulas(op, launches, device))
