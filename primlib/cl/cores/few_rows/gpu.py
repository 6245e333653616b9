"""The planner of the GPU's kernel for few rows. gpu.cl.mako prints its decisions."""

from __future__ import annotations

import math
from dataclasses import dataclass

from primlib.cl.cores.contraction import Contraction, Operand
from primlib.cl.cores.few_rows.activations import Activations
from primlib.cl.cores.few_rows.product import RowsByWeights
from primlib.cl.cores.few_rows.weights import StoredWeights
from primlib.cl.cores.gemm_gpu.matrix_unit import MatrixUnit, dot_product_unit
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, lanes, round_up, var
from primlib.cl.plan import Launch
from primlib.planning.require import require

NEIGHBOURS = 8  # the work-items side by side along N, whose scales lie together
LARGEST_TEAM = 32  # the work-items that share the sum of one output
LOAD_BITS = 128
DOT_TERMS = 16  # in one call of the dot product
MAX_ROWS = 4  # of a work-group
MAX_STAGED = 32 * 1024  # bytes of prepared rows in local memory
GROUPS_PER_UNIT = 4  # as many work-groups as keep a compute unit's loads in flight


@dataclass(frozen=True)
class FewRowsGpu:
    """The decisions for one kernel. A run is what a work-item loads of one column at once: at best 16 bytes."""

    contraction: Contraction
    activations: Activations
    weights: StoredWeights
    unit: MatrixUnit | None  # the dot product of levels, or None if the products are of floats
    run: int  # terms
    team: int
    rows: int  # of a work-item, and so of a work-group
    columns: int  # of a work-item

    @property
    def label(self) -> str:
        return f"{self.rows}x{self.group_columns}/{self.team}{'s8' if self.unit else ''}"

    @property
    def group_columns(self) -> int:
        return NEIGHBOURS * self.columns

    @property
    def group_size(self) -> int:
        return NEIGHBOURS * self.team

    @property
    def runs(self) -> int:
        return self.contraction.k // self.run

    @property
    def run_bytes(self) -> int:
        return self.run * self.weights.bits // 8

    @property
    def outputs(self) -> list[tuple[int, int]]:
        """The row and the column of each sum of a work-item."""
        return [(row, column) for row in range(self.rows) for column in range(self.columns)]

    @property
    def staged_quads(self) -> int:
        """The float4 vectors of a prepared row. A spare one follows each 8, so that the runs start in other banks."""
        return self.activations.padded_k // 4 * 9 // 8 + 1

    def at_run(self, operand: Operand, column: int) -> Index:
        """Where the current `run` of a work-item's column starts in B, or has its scale or its zero point."""
        return operand.offset.substitute(k=var("run", self.runs) * self.run, n=var(f"n{column}", self.contraction.n))

    def src_quad(self, row: int, quad: int) -> Index:
        """Where four terms of the current `run` lie in src."""
        k = var("run", self.runs) * self.run + 4 * quad + lanes(4)
        return self.contraction.a.offset.substitute(m=var(f"m{row}"), k=k)


def plan_teams(product: RowsByWeights, device: Device) -> FewRowsGpu:
    """The kernel for weights whose columns are contiguous."""
    contraction = product.contraction
    weights = StoredWeights(contraction.b, reads_signed_bytes=True)
    run = _run(product)
    shortest = max(4, weights.terms_in_word)
    require(run >= shortest, f"K is {contraction.k}; needs a multiple of {shortest}")
    require(
        device.max_group >= 4 * NEIGHBOURS, f"a work-group has {device.max_group} work-items; needs {4 * NEIGHBOURS}"
    )
    unit = dot_product_unit(device) if _takes_dot_products(product) else None

    runs = contraction.k // run
    largest_team = min(LARGEST_TEAM, device.max_group // NEIGHBOURS // 4 * 4)
    team = round_up(ceil_div(runs, ceil_div(runs, largest_team)), 4)  # so that a work-group is whole warps
    activations = product.activations(run, 8 if unit else 4, team * NEIGHBOURS)

    rows = MAX_ROWS if contraction.varies("m") and contraction.m > 1 else contraction.m
    rows = ceil_div(rows, ceil_div(rows, MAX_ROWS))
    if not activations.are_stored:
        rows = min(rows, _rows_that_fit(product, device))

    # Each term of src that a work-item loads serves all its columns, but more columns make fewer work-groups.
    # A work-group that prepares its rows needs many columns to pay for that.
    least_groups = device.compute_units * (GROUPS_PER_UNIT if activations.are_stored else 1)
    columns = 4 if rows <= 2 else 2
    while columns > 1 and contraction.n < columns * NEIGHBOURS * least_groups:
        columns //= 2
    return FewRowsGpu(contraction, activations, weights, unit, run, team, rows, columns)


def fits_local_memory(product: RowsByWeights, device: Device) -> bool:
    """Whether a work-group has room for a prepared row, if it needs one."""
    return not product.attr.prepares_src or _rows_that_fit(product, device) > 0


def _rows_that_fit(product: RowsByWeights, device: Device) -> int:
    """A level takes a byte and a share of its run's scale and sum. A float takes 4 bytes and a share of the gaps."""
    terms = product.activations(_run(product), 8).padded_k
    row_bytes = terms * (3 if _takes_dot_products(product) else 9) // 2
    return min(MAX_STAGED, device.local_memory * 3 // 4) // row_bytes


def _run(product: RowsByWeights) -> int:
    bits = StoredWeights(product.contraction.b).bits
    return math.gcd(LOAD_BITS // bits, product.contraction.k, product.run_divides())


def _takes_dot_products(product: RowsByWeights) -> bool:
    return product.uses_levels and _run(product) >= DOT_TERMS


def launch_teams(product: RowsByWeights, plan: FewRowsGpu) -> Launch:
    """The work-groups that share columns are neighbours in the grid, so that the later ones find them in cache."""
    contraction = plan.contraction
    scalars = {"m_size": contraction.m}
    if plan.unit:
        scalars["low_nibbles"] = 0x0F0F0F0F  # Intel's compiler finds no dot product in bytes that a constant has masked
    return Launch(
        "cores/few_rows/gpu.cl.mako",
        plan,
        product.tensors,
        (ceil_div(contraction.m, plan.rows) * ceil_div(contraction.n, plan.group_columns),),
        (plan.group_size,),
        scalars,
        indices=product.indices,
        source_key=(product.known, plan.unit, plan.rows, plan.columns),
    )
