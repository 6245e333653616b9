"""Matmul of floats by one matrix of weights, on the core for few rows.

An implementation and its layouts are chosen once for all sizes of a problem. So these implementations also take many
rows, and hand them to a GEMM core, which reads the same weights.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from primlib.attr import Attr
from primlib.cl.codegen.runtime_dims import following
from primlib.cl.cores.buckets import ANY_LENGTH
from primlib.cl.cores.contraction import K, Operand
from primlib.cl.cores.few_rows.cpu import launch_few_rows, plan_few_rows
from primlib.cl.cores.few_rows.gpu import fits_local_memory, launch_teams, plan_teams
from primlib.cl.cores.few_rows.product import FEW_ROWS, RowsByWeights
from primlib.cl.cores.few_rows.weights import FLOAT_TYPES, WORD_TYPES, columns_layout, word_layout
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.device import Device
from primlib.cl.formulas import NoFormula, launch_formulas, or_none, symbolic_dims, tensor_formulas, whole_parts
from primlib.cl.ops.matmul import lowering
from primlib.cl.ops.matmul.panel_cpu import panel_cpu, panel_layout
from primlib.cl.ops.matmul.prologue import with_prologue
from primlib.cl.ops.matmul.tiled_gpu import matmul_mma, matmul_tiled
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import FLOATS
from primlib.op import Descs
from primlib.planning.implementation import best_plan, implementation
from primlib.planning.require import require, require_elements, require_layouts, require_types
from primlib.primitives.matmul import Matmul
from primlib.runtime.plan import LaunchFormulas

LARGE = 2**16  # elements of weights; with fewer, a launch takes longer than reading them


@implementation("cl:matmul:few_rows_cpu", takes=("int4", "fp4", "prologue"))
def few_rows_cpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    require(device.lanes >= 4, f"the device has vectors of {device.lanes} lanes; needs 4")
    _require_one_matrix(op, attr)
    is_in_words = op.weights.dtype in WORD_TYPES
    if not is_in_words:
        _require_few_rows(op)
        is_plain = op.weights.dtype == op.src.dtype == "f32" and not attr.prepares_src
        require(not is_plain, "both factors are f32, which the GEMM streams as fast; needs narrower ones or a prologue")
    layout = word_layout(op.weights, device) if is_in_words else panel_layout(op, device)
    descs = require_layouts(op, attr, weights=layout)
    product = _as_product(op, descs, attr)
    # A GEMM would unpack words into its cache first, which gains nothing over this kernel's tallest tile.
    if product.contraction.m > FEW_ROWS and not is_in_words:
        yield from with_prologue(panel_cpu).plans(op.with_descs(descs), attr, device)
        return
    weights = descs["weights"].with_layout(layout)
    plan = plan_few_rows(product, weights.block_size(weights.ndim - 1), device)
    launch = launch_few_rows(product, plan, device)
    yield Plan(descs, (launch,), plan.label, formulas=_formulas(op, launch, plan.block_rows))


@implementation("cl:matmul:few_rows_gpu", takes=("int4", "fp4", "prologue"))
def few_rows_gpu(op: Matmul, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    _require_one_matrix(op, attr)
    _require_few_rows(op)
    rows = math.prod(op.src.dims[:-1])
    if op.weights.dtype == op.src.dtype and not attr.prepares_src:
        require(rows <= FEW_ROWS, f"src has {rows} rows; needs at most {FEW_ROWS}")
        require(op.weights.size >= LARGE, f"weights has {op.weights.size} elements; needs at least {LARGE}")
    descs = require_layouts(op, attr, weights=columns_layout(op.weights))
    product = _as_product(op, descs, attr)
    if rows > FEW_ROWS:
        gemms = [with_prologue(matmul_mma), with_prologue(matmul_tiled)]
        yield best_plan(lambda op: gemms, op.with_descs(descs), attr, device)
        return
    if not fits_local_memory(product, device):
        yield from with_prologue(few_rows_gpu).plans(op.with_descs(descs), attr, device)
        return
    plan = plan_teams(product, device)
    yield Plan(descs, (launch_teams(product, plan),), plan.label)


def _require_one_matrix(op: Matmul, attr: Attr) -> None:
    require_types(op, FLOATS, "src")
    require_types(op, (*WORD_TYPES, *FLOAT_TYPES), "weights")
    has_zero_points = op.weights.dtype == "f4_e2m1" and "weights" in attr.zero_points
    require(not has_zero_points, "weights is f4_e2m1 with zero points; needs none, or integers")
    require_elements(op)
    require(math.prod(op.weights.dims[:-2]) == 1, f"weights has dims {op.weights.dims}; needs a single matrix")
    require(not op.weights.varying, "weights has a varying dim; needs fixed ones")
    require(op.src.ndim - 1 not in op.src.varying, "K varies; needs a fixed one")
    require("src" not in attr.scales and "src" not in attr.zero_points, "src is quantized; needs plain floats")


def _require_few_rows(op: Matmul) -> None:
    rows = math.prod(op.src.dims[:-1])
    require(rows <= FEW_ROWS or op.src.varying, f"src has {rows} rows; needs at most {FEW_ROWS}, or a varying number")


def _as_product(op: Matmul, descs: Descs, attr: Attr) -> RowsByWeights:
    contraction = lowering.contraction(op, descs, attr, ANY_LENGTH)
    is_one_product = contraction.batches == 1 and not contraction.varies("batch")
    require(is_one_product, f"src is {descs['src']}; needs contiguous rows if it has a batch")
    operands = []
    for name, desc in attr.prologue_operands.items():
        tensor = following(Tensor(name, descs[name].with_varying(desc.varying)), contraction.a.tensors[0].desc)
        operands.append(Operand(tensor, tensor.at([*contraction.coordinates[:-1], K])))
    return RowsByWeights(contraction, attr, tuple(operands))


@or_none
def _formulas(op: Matmul, launch: Launch, block_rows: int) -> Iterator[LaunchFormulas]:
    """The launch at fewer rows, which only has fewer blocks of them."""
    if not op.dst.varying:
        raise NoFormula
    rows = math.prod(symbolic_dims(op.dst)[:-1])
    grid = launch.grid[0], whole_parts(rows, block_rows)
    yield launch_formulas(launch, {**tensor_formulas(launch.tensors), "m_size": rows}, grid)
