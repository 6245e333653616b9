"""A CPU thread takes whole units, with explicit vectors, and makes every pass over one while it is in cache.

Where neighbours in memory are in different rows, a unit is a strip of columns, whose values lie in private arrays.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from primlib.cl.cores.rows.kernel import Cut, Parts, RowKernel
from primlib.cl.cores.rows.problem import Fold, Work
from primlib.cl.cores.rows.space import Space
from primlib.cl.cores.threads.affinity import WORTHWHILE
from primlib.cl.cores.threads.threads import exceeds_cache
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, lanes, var
from primlib.cl.plan import Launch, Tensor
from primlib.dtypes import DTYPES

WIDTHS = (16, 4, 1)  # few, so that few programs serve all lengths; 16 is two chains of sums on 8 lanes
NARROWEST_STRIP, WIDEST_STRIP = 64, 512  # columns
LONGEST_STRIP = 2048  # steps
STASH = 2**14  # elements
PART, SMALLEST_PART = 2**16, 2**12  # elements; the former stay in a core's own cache
UNITS_PER_CORE = 16  # that share out evenly
LEAD = 1024  # elements by which prefetches run ahead of a stream
LARGEST_BATCH = 512  # units of a work-item, over which it keeps its tallies


@dataclass(frozen=True)
class StripKernel(RowKernel):
    """`column` and `step` count elements."""

    can_stash: bool
    is_aligned: bool  # whether vectors never overlap, and the source should show it
    is_stream: bool  # whether it is large, and units go through memory in order

    recent = 16  # blocks of a strip that are merged before they join the rest

    @property
    def column(self) -> Index:
        return self._position("column", self.row_width)

    @property
    def step(self) -> Index:
        return self._position("step", self.width // self.row_width)

    @property
    def alignment(self) -> int:
        return self.width if self.is_aligned else 1

    @property
    def slot(self) -> str:
        return "[slot]" if self.space.across else ""

    @property
    def stash(self) -> str:
        place = "step * slots + slot" if self.space.across else f"(step + {self.width - 1}) / {self.width}"
        return f"stash[{place}]" if self.can_stash else ""

    @property
    def stash_size(self) -> int:
        return STASH // self.width

    @property
    def capacity(self) -> int:
        """The vectors in a strip. The last strip may have one more than the others."""
        return WIDEST_STRIP // self.width + 1 if self.width == WIDTHS[0] else WIDTHS[0] // self.width

    @property
    def block(self) -> int:
        """The steps whose terms are merged before they join the rest."""
        return 4 if self.space.across else 64 * self.width

    def prefetches(self, folds: tuple[Fold, ...]) -> list[tuple[Tensor, Index]]:
        """For a pass, or for the map. One that works in cache leaves memory idle, so it asks for what comes next."""
        passes = [each.folds for each in self.schedule.passes] + [()] * bool(self.work.per_element)
        elements = self.space.rows * self.space.runs * self.space.steps
        large = [each for each in self.work.used if each.desc.size >= elements]
        inputs = [each for each in large if not each.writes]
        outputs = [each for each in large if each.writes and not each.streams]
        wanted = [(each, var("ahead")) for each in inputs if [folds] == passes[1:2]]
        wanted += [(each, Index()) for each in outputs if [folds] == passes[-2:-1]]
        if self.is_stream and folds == passes[0]:
            wanted += [(each, Index(LEAD)) for each in (inputs if folds else inputs + outputs)]
        return [(each, self.offsets[each.name].at(0) + ahead) for each, ahead in wanted if self.width == WIDTHS[0]]

    def _position(self, name: str, width: int) -> Index:
        return (var(f"{name} / {width}") * width if self.is_aligned and width > 1 else var(name)) + lanes(width)


@dataclass(frozen=True)
class Strips:
    device: Device
    is_fixed: bool = True  # whether the dims are, so that a large problem is worth a program of its own

    short_run = 64

    def parts(self, work: Work, space: Space) -> Parts:
        """One, unless a unit would leave the cache between passes, or there are too few to share out."""
        length = space.runs * space.steps
        strips = _strips(space, length)
        units, size = space.rows // space.columns * strips.pieces, min(strips.share, strips.size) * length
        if space.across:
            count = 1 if length <= LONGEST_STRIP else max(ceil_div(size, PART), ceil_div(length, LONGEST_STRIP))
        else:
            count = 1 if self._stays_in_cache(work, space, size) else ceil_div(size, PART)
        wanted = UNITS_PER_CORE * self.device.compute_units
        if 2 * units * count < wanted and units * size >= PART:
            count = max(count, min(ceil_div(wanted, units), size // SMALLEST_PART))
        return Parts.of(space, count, 1 if space.across else _width(space))

    def takes_whole(self, work: Work, space: Space) -> bool:
        """Whether the rows of a widened space need no split: one strip holds whole rows, and their vectors exactly."""
        length, units = space.runs * space.steps, space.rows // space.columns
        is_one_strip = space.columns <= WIDEST_STRIP and space.columns % WIDTHS[0] == 0 and length <= 8 * LONGEST_STRIP
        shares_out = units >= 4 * self.device.compute_units or units * space.columns * length < PART
        fits = self._stays_in_cache(work, space, space.columns * length)
        return bool(work.per_element) and is_one_strip and shares_out and fits

    def batch(self, work: Work, units: int) -> int:
        """Those of one work-item. Many items share out best, but data that stays in cache should stay with its core."""
        cores, nbytes = self.device.compute_units, sum(each.desc.nbytes for each in work.used)
        if work.tallies:
            return min(max(1, units // (UNITS_PER_CORE * cores)), LARGEST_BATCH)
        if WORTHWHILE <= nbytes <= self.device.cache and ceil_div(units, cores) * cores <= 1.15 * units:
            return ceil_div(units, cores)
        return max(1, units // (4 * UNITS_PER_CORE * cores))

    def launch(self, work: Work, space: Space, parts: Parts | None) -> Launch:
        width, strips = _width(space), _strips(space, 1 if parts or space.spread > 1 else space.runs * space.steps)
        units = space.rows // space.columns * strips.pieces * (parts.count if parts else 1)
        is_large = self.is_fixed and sum(each.desc.nbytes for each in work.used) >= WORTHWHILE
        is_stream = is_large and (strips.pieces == 1 if space.across else space.runs == 1 or space.steps > 2 * LEAD)
        divides = space.inner.size % WIDTHS[0] == 0
        streams = divides and bool(work.per_element) and exceeds_cache(work.used, self.device)
        longest = strips.share + width * (strips.size > strips.share * strips.pieces)
        can_stash = space.runs == 1 and space.steps * (longest if space.across else 1) <= STASH
        is_aligned = streams or (divides and is_large and space.across)
        kernel = StripKernel(
            _streaming(work) if streams else work, space, parts, width, can_stash, is_aligned, is_stream
        )
        batch, ahead = self.batch(work, units), _ahead(work, space, strips, parts)
        scalars = {"units": units, "batch": batch, "ahead": ahead, **strips.scalars("column")}
        return kernel.launch("cores/rows/strips.cl.mako", ceil_div(units, batch), 1, scalars)

    def _stays_in_cache(self, work: Work, space: Space, elements: int) -> bool:
        each = sum(DTYPES[tensor.desc.dtype].size for tensor in work.used if space.varies_in_a_row(tensor.name))
        return 2 * elements * each * self.device.compute_units <= self.device.cache


def _ahead(work: Work, space: Space, strips: Cut, parts: Parts | None) -> int:
    """How far a unit's elements lie before those of the next one, in the largest tensor."""
    name = max(work.used, key=lambda each: each.desc.size).name
    if strips.pieces > 1:
        return strips.share * space.kept[-1].strides.get(name, 0)
    if len(space.kept) > 1:
        return space.kept[-2].strides.get(name, 0)
    return parts.steps.share * space.reduced[-1].strides.get(name, 0) if parts else 0


def _streaming(work: Work) -> Work:
    """With stores that bypass the cache, for the outputs that nothing reads and whose vectors fill a line soon."""
    read = {name for formula in work.per_element.values() for name in formula.variables()}
    outputs = [work.tensors[name] for name in work.per_element if name not in read]
    changed = {each.name: replace(each, streams=True) for each in outputs if DTYPES[each.desc.dtype].size > 1}
    return replace(work, tensors={**work.tensors, **changed})


def _width(space: Space) -> int:
    return next(width for width in WIDTHS if width <= space.inner.size)


def _strips(space: Space, length: int) -> Cut:
    """As wide as stays in cache with rows of that length. Rows that are too long for that get split instead."""
    if not space.across:
        return Cut(space.columns, 1, space.columns)
    fitting = max(STASH // length // WIDTHS[0] * WIDTHS[0], NARROWEST_STRIP)
    span = min(fitting, WIDEST_STRIP) if length <= LONGEST_STRIP else WIDEST_STRIP
    return Cut.of(space.columns, ceil_div(space.columns, span), _width(space))
