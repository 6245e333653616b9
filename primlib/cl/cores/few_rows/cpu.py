"""The planner of the CPU's kernel for few rows. cpu.cl.mako prints its decisions."""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.cores.arithmetic import Arithmetic, DotProduct
from primlib.cl.cores.contraction import Contraction, Operand
from primlib.cl.cores.few_rows.activations import Activations
from primlib.cl.cores.few_rows.product import RowsByWeights
from primlib.cl.cores.few_rows.weights import StoredWeights
from primlib.cl.cores.threads.threads import LINE_BYTES
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, lanes, round_up, var
from primlib.cl.plan import Launch
from primlib.dtypes import DTYPES, FOUR_BITS, INT4
from primlib.planning.require import require

VNNI = Arithmetic("int", dot=DotProduct("u8s8", is_native=True))  # unsigned weights times signed levels
PREFETCH_DISTANCE = 8192  # bytes of weights
EARLY_BYTES = 4096  # of weights, that one early call asks for
MAX_PREPARED = 320 * 1024  # bytes of prepared rows on a thread's stack
BLOCK_ROWS = 32  # the rows that a work-group prepares, if there is room
TASKS_PER_CORE = 4  # so that a thread that starts late holds up nobody
LEAST_SHARE = 1024  # columns; preparing the rows costs about as much as reading ten columns of 4 bits
LONGEST_RUN = 128  # terms
LONGEST_RUN_IN_16_BITS = 32  # terms: each 16-bit lane then sums 16 products of at most 15 * 127


@dataclass(frozen=True)
class FewRowsCpu:
    """The decisions for one kernel. None of them depends on a varying number of rows, unless that is 1."""

    contraction: Contraction
    activations: Activations
    weights: StoredWeights
    uses_levels: bool
    has_vnni: bool
    lanes: int
    vectors: int  # in a panel
    run: int  # terms
    heights: tuple[int, ...]  # the rows of each tile, the tallest first; each is a multiple of the next
    block_rows: int

    @property
    def label(self) -> str:
        return f"{self.heights[0]}x{self.columns}{'s8' if self.uses_levels else ''}"

    @property
    def columns(self) -> int:
        """Those of a panel."""
        return self.vectors * self.lanes

    @property
    def panels(self) -> int:
        return ceil_div(self.contraction.n, self.columns)

    @property
    def steps(self) -> int:
        """A step loads one vector of words, or of floats, for each vector of the panel."""
        return ceil_div(self.contraction.k, self.weights.terms_in_word)

    @property
    def steps_in_run(self) -> int:
        return self.run // self.weights.terms_in_word

    @property
    def runs(self) -> int:
        return ceil_div(self.contraction.k, self.run)

    @property
    def step_bytes(self) -> int:
        return self.columns * self.weights.terms_in_word * self.weights.bits // 8

    @property
    def panel_bytes(self) -> int:
        return self.steps * self.step_bytes

    @property
    def run_bytes(self) -> int:
        return self.steps_in_run * self.step_bytes

    @property
    def runs_in_early_call(self) -> int:
        return ceil_div(EARLY_BYTES, self.run_bytes)

    @property
    def norm_operands(self) -> tuple[Operand, ...]:
        """A norm's scale and shift are weights too, and so come from memory."""
        return self.activations.operands if self.activations.norm else ()

    @property
    def runs_ahead(self) -> int:
        """How early a run's weights, scales and zero points are asked for."""
        return ceil_div(PREFETCH_DISTANCE, self.run_bytes)

    @property
    def looks_up(self) -> bool:
        """Whether weights are turned into floats by their table, which takes one instruction with 16 lanes."""
        return self.weights.bits == 4 and self.lanes == 16

    @property
    def row_pitch(self) -> int:
        """The vectors from one prepared row to the next. A few spare ones spread the rows over the cache's sets."""
        return self.activations.vectors + 4

    def outputs(self, height: int) -> list[tuple[int, int]]:
        """The row and the vector of each sum of a tile."""
        return [(row, vector) for row in range(height) for vector in range(self.vectors)]

    def unrolled_steps(self, height: int) -> int:
        """How many steps are written out in one turn of a run's loop."""
        return 4 if self.uses_levels or height == 1 else 1

    def lines_of_values(self, operand: Operand, panel: Index, run: Index) -> list[Index]:
        """An offset in each cache line of a run's scales or zero points. Runs past the last are of later panels."""
        dtype = operand.tensors[0].desc.dtype
        first_column = (panel + run // self.runs) * self.columns
        starts = range(0, self.columns, LINE_BYTES * 8 // DTYPES[dtype].bits)
        offsets = [operand.offset.substitute(k=run % self.runs * self.run, n=first_column + start) for start in starts]
        return [offset // 2 if dtype in FOUR_BITS else offset for offset in offsets]  # a pointer counts whole bytes

    def chains(self, height: int) -> int:
        """How many sums each output of a tile has. A small tile needs several, to cover an instruction's latency."""
        is_small = height * self.vectors < 8 and self.weights.is_in_words
        return 2 if is_small or self.splits_bytes else 1

    def leaves_high_nibbles(self, height: int) -> bool:
        """Whether high nibbles are multiplied where they lie, so that only their finished sum is shifted."""
        return self.has_vnni and self.weights.dtype in INT4 and self.chains(height) == 2

    @property
    def splits_bytes(self) -> bool:
        """Whether the two nibbles of an 8-bit weight have separate sums. Without VNNI, a byte would saturate them."""
        return self.uses_levels and not self.has_vnni and self.weights.bits == 8

    @property
    def parts(self) -> int:
        """How many vectors of bytes a vector of words gives: its two kinds of nibbles, or else itself."""
        return 2 if self.weights.bits == 4 or self.splits_bytes else 1

    def quad(self, part: int) -> Index:
        """Which four levels of a row that part of the current `step` is multiplied by."""
        first = (var("run") * self.steps_in_run + var("step")) * (self.weights.terms_in_word // 4)
        return first + part if self.weights.bits == 4 else first

    def float_weights(self, vector: int) -> Index:
        """Where a vector of the current `step` lies, if the weights are floats."""
        step = var("panel") * self.steps + var("run") * self.run + var("step")
        return step * self.columns + vector * self.lanes + lanes(self.lanes)


def plan_few_rows(product: RowsByWeights, columns: int, device: Device) -> FewRowsCpu:
    """The kernel for weights in panels of so many columns."""
    contraction = product.contraction
    weights = StoredWeights(contraction.b)
    has_vnni = product.uses_levels and not device.why_unsupported("dot:u8s8")
    longest = LONGEST_RUN
    if product.uses_levels and not has_vnni:
        longest = LONGEST_RUN_IN_16_BITS // (2 if weights.is_fp4 else 1)  # whose bytes go up to 24
    divides = product.run_divides()
    run = next(length for length in range(longest, 0, -8) if divides % length == 0)
    is_16_wide = device.lanes == 16 and run % 16 == 0 and contraction.k % 16 != 8
    activations = product.activations(run, 16 if is_16_wide else 8)

    row_bytes = activations.padded_k * (2 if product.uses_levels else 4)  # levels come with their scales and sums
    room = MAX_PREPARED // row_bytes
    require(activations.padded_k * 4 <= MAX_PREPARED, f"K is {contraction.k}; needs at most {MAX_PREPARED // 4}")
    width = min(columns, device.lanes)
    sums = 2 if product.uses_levels and not has_vnni and weights.bits == 8 else 1  # see `splits_bytes`
    heights = _tile_heights(contraction, sums * columns // width, room, device)
    rows = BLOCK_ROWS if contraction.varies("m") and heights != (1,) else contraction.m
    block_rows = min(round_up(min(rows, BLOCK_ROWS), heights[-1]), room // heights[0] * heights[0])
    shape = width, columns // width, run, heights, block_rows
    return FewRowsCpu(contraction, activations, weights, product.uses_levels, has_vnni, *shape)


def _tile_heights(contraction: Contraction, vectors: int, room: int, device: Device) -> tuple[int, ...]:
    """Half of the registers hold a tile's sums. The last rows go in pairs."""
    tallest = min(8, device.vector_registers // 2 // vectors, room)
    if contraction.m == 1 or tallest < 2:
        return (1,)
    if not contraction.varies("m") and contraction.m <= tallest:
        return (contraction.m,)
    return tuple(dict.fromkeys((tallest // 2 * 2, 2)))


def launch_few_rows(product: RowsByWeights, plan: FewRowsCpu, device: Device) -> Launch:
    """Each work-group takes a block of rows and a share of the panels."""
    blocks = ceil_div(plan.contraction.m, plan.block_rows)
    grid = _column_shares(plan, blocks, device.compute_units), blocks
    key = product.known, plan.has_vnni, plan.lanes, plan.vectors, plan.heights, plan.block_rows
    scalars = {"m_size": plan.contraction.m}
    template = "cores/few_rows/cpu.cl.mako"
    return Launch(
        template, plan, product.tensors, grid, (1, 1), scalars, wide=True, indices=product.indices, source_key=key
    )


def _column_shares(plan: FewRowsCpu, blocks: int, cores: int) -> int:
    """Each share prepares its rows again. So there is one for each core, more of wide weights, and one of many rows."""
    if blocks > TASKS_PER_CORE * cores:
        return 1
    per_core = min(TASKS_PER_CORE // blocks, plan.contraction.n // (LEAST_SHARE * cores))
    return min(plan.panels, max(1, per_core) * cores)
