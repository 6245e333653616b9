"""A CPU thread takes whole units, with explicit vectors, and makes every pass over one while it is in cache.

Where neighbours in memory are in different rows, a unit is a strip of columns, whose values lie in private arrays.
"""

from __future__ import annotations

from dataclasses import dataclass

from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, lanes
from primlib.cl.plan import Launch
from primlib.cl.rows.kernel import Cut, Kernel, Parts
from primlib.cl.rows.problem import Work
from primlib.cl.rows.space import COLUMN, STEP, Space
from primlib.dtypes import DTYPES

WIDTHS = (16, 4, 1)  # few, so that few programs serve all lengths; 16 is two chains of sums on 8 lanes
NARROWEST_STRIP, WIDEST_STRIP = 64, 512  # columns
PART = 2**16  # elements that stay in a core's own cache
SMALLEST_PART = 2**12  # elements
UNITS_PER_CORE = 16  # that share out evenly


@dataclass(frozen=True)
class StripKernel(Kernel):
    @property
    def column(self) -> Index:
        return COLUMN + lanes(self.row_width)

    @property
    def step(self) -> Index:
        return STEP + lanes(self.width // self.row_width)

    @property
    def slot(self) -> str:
        return "[slot]" if self.space.across else ""

    @property
    def capacity(self) -> int:
        """The vectors in a strip. The last strip may have one more than the others."""
        return WIDEST_STRIP // self.width + 1 if self.width == WIDTHS[0] else WIDTHS[0] // self.width

    @property
    def block(self) -> int:
        """The steps whose terms are merged before they join the rest."""
        return 128 * self.width // self.row_width


@dataclass(frozen=True)
class Strips:
    device: Device

    short_run = 64

    def parts(self, work: Work, space: Space) -> Parts:
        """One, unless a unit would leave the cache between passes, or there are too few to share out."""
        strips = _strips(space, space.runs * space.steps)
        units = space.rows // space.columns * strips.pieces
        size = min(strips.share, strips.size) * space.runs * space.steps
        nbytes = size * sum(DTYPES[each.desc.dtype].size for each in work.used if space.varies_in_a_row(each.name))
        fits = size <= 2 * PART if space.across else nbytes <= self.device.cache // self.device.compute_units // 2
        wanted = UNITS_PER_CORE * self.device.compute_units
        count = 1 if fits else ceil_div(size, PART)
        if 2 * units * count < wanted and units * size >= PART:
            count = max(count, min(ceil_div(wanted, units), size // SMALLEST_PART))
        return Parts.of(space, count, 1 if space.across else _width(space))

    def launch(self, work: Work, space: Space, parts: Parts | None) -> Launch:
        strips = _strips(space, 1 if parts else space.runs * space.steps)
        units = space.rows // space.columns * strips.pieces * (parts.count if parts else 1)
        batch = max(1, units // (4 * UNITS_PER_CORE * self.device.compute_units))
        scalars = {"units": units, "batch": batch, **strips.scalars("column")}
        kernel = StripKernel(work, space, parts, _width(space))
        return kernel.launch("rows/strips.cl.mako", ceil_div(units, batch), 1, scalars)


def _width(space: Space) -> int:
    return next(width for width in WIDTHS if width <= space.inner.size)


def _strips(space: Space, length: int) -> Cut:
    """As wide as stays in cache with rows of that length. Rows that are too long for that get split instead."""
    if not space.across:
        return Cut(space.columns, 1, space.columns)
    span = PART // length // WIDTHS[0] * WIDTHS[0]
    span = WIDEST_STRIP if 2 * span < NARROWEST_STRIP else min(max(span, NARROWEST_STRIP), WIDEST_STRIP)
    return Cut.of(space.columns, ceil_div(space.columns, span), _width(space))
