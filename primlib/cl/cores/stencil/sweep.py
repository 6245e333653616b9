"""The kernel with which a CPU's thread applies one rule to a stretch of boxes, in the output's memory order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from primlib.cl.codegen.emitter import Emitter
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.box import Box
from primlib.cl.cores.stencil.kernel import Rule
from primlib.cl.cores.stencil.vectors import VectorCode
from primlib.cl.cores.threads.threads import LINE_BYTES, exceeds_cache, launch_threads, streaming
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, condition, lanes, unravel, var
from primlib.cl.plan import Launch, Tensor
from primlib.dtypes import DTYPES, FLOATS
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.require import require, require_elements, require_types

FLOATS_IN_LINE = LINE_BYTES // 4
SHORT = 16  # boxes along a dim that is not worth splitting between threads
# In terms, which are vectors times taps. A box grows to a cache line within the first figure, or within the second
# if its stores stream. All its variants together may have the third.
ROOMY, STREAMING, LIMIT = 16, 32, 700


@dataclass(frozen=True)
class StencilSweep:
    """Vectors run along the output's innermost dim. There, the rule's taps repeat every `period` elements."""

    op: Op
    rule: Rule
    box: Box
    period: int
    inputs: tuple[Tensor, ...]
    epilogues: tuple[Epilogue, ...]

    @property
    def along(self) -> int:
        return inner_dim(self.box.desc)

    @property
    def loops(self) -> tuple[list[int], int, int | None]:
        """The dims that a row counts, the one that its steps go along, and a short one that each step goes through."""
        counts = self.box.counts.dims
        dims = [dim for dim in self.box.desc._order if dim and counts[dim] > 1] or [1]
        inner = dims.pop() if len(dims) > 1 and counts[dims[-1]] <= SHORT else None
        return [0, *dims[:-1]], dims[-1], inner

    @property
    def steps(self) -> int:
        return self.box.counts.dims[self.loops[1]]

    @property
    def inner(self) -> dict[str, int]:
        """The variable and count of the loop inside a step, if there is one."""
        return {} if (dim := self.loops[2]) is None else {f"box{dim}": self.box.counts.dims[dim]}

    @property
    def place(self) -> dict[int, Index]:
        outer, stepped, _ = self.loops
        sizes = [self.box.counts.dims[dim] if dim else 2 for dim in outer]  # the batch stays out of the source
        return dict(zip(outer, unravel(var("row"), sizes))) | {stepped: var("step")}

    def variants(self, io: Emitter) -> Iterator[tuple[str, list[str], str]]:
        """When to run, the statements, and when they were enough: for a usual box, then for those at the edges.

        The usual box assumes nothing if the output is also read, because it could not be stored a second time.
        """
        name, count = f"box{self.along}", self.box.counts.dims[self.along]
        code = self._unroll(io, {}, assumes=not self.epilogues[0].reads_output)
        inside = [Bound(var(name, count) - code.interior.start, len(code.interior))]
        if code.interior:
            yield condition([*inside, *code.assumed]) or "true", code.statements, code.all_numbers()
        if code.interior and (condition(code.assumed) or code.sum):
            yield condition(inside) or "true", self._unroll(io, {}).statements, "true"
        edges = [*range(code.interior.start), *range(code.interior.stop, count)] if code.interior else range(count)
        for edge in edges:
            yield f"{name} == {edge}" if count > 1 else "true", self._unroll(io, {name: edge}).statements, "true"

    def _unroll(self, io: Emitter, fixed: dict[str, int], assumes: bool = False) -> VectorCode:
        count = self.box.counts.dims[self.along]
        code = VectorCode(self.inputs, io, self.box.width, f"box{self.along}", count, assumes)
        others = [dim for dim in range(self.box.desc.ndim) if dim != self.along]  # a line's stores stay together
        for vector in sorted(self.box.vectors(), key=lambda vector: [vector[dim].constant for dim in others]):
            vector = [coordinate.substitute(**fixed) for coordinate in vector]
            if vector[self.along].low >= self.box.desc.dims[self.along]:
                continue
            shared, by_lane = code.inside(self.box.desc.dims, vector)
            for epilogue, value in zip(self.epilogues, self._results(code, vector)):
                finish: Callable[..., str] = io.finish
                if epilogue.output.name == "workspace" and not DTYPES[epilogue.output.desc.dtype].is_float:
                    finish, value = io.finish_integers, f"convert_int{code.width}({value})"  # it needs no rounding
                code.statements.append(finish(epilogue, vector, value, code.width, [*shared, *by_lane]))
        return code

    def _results(self, code: VectorCode, vector: list[Index]) -> list[str]:
        """The rule runs on the elements of one phase of the period at a time, which are then interleaved."""
        first, width, phases = vector[self.along].at(0), code.width, []
        start = first.constant % (self.period * width)
        for phase in range(self.period):
            element = list(vector)
            element[self.along] = first - start + phase + lanes(width) * self.period
            phases.append([code.name(result) for result in self.rule(self.op, code, element)])
        if self.period == 1:
            return phases[0]
        places = [divmod(start + lane, self.period)[::-1] for lane in range(width)]
        return [code.name(code.pick(names, places)) for names in zip(*phases)]


def require_sweep(op: Op, device: Device) -> None:
    device.require_family("cpu")
    require_types(op, (*FLOATS, "s8", "u8"), *(name for name in op.descs if name != "workspace"))
    require_elements(op)


def sweep(
    op: Op,
    rule: Rule,
    inputs: tuple[Tensor, ...],
    epilogues: tuple[Epilogue, ...],
    device: Device,
    taps: int,
    reach: Sequence[int],
    periods: Sequence[int] = (),
    runs: Sequence[int] = (),
) -> tuple[Launch, ...]:
    """A rule has `taps` terms, which lie up to `reach` elements away along the channels and each spatial dim.

    A box spans `periods` along the spatial dims. `runs` asks for a longer one along each dim, if that saves work.
    """
    desc = epilogues[0].output.desc
    along = inner_dim(desc)
    require(desc.digits and along, f"the output is {desc}; needs an innermost dim other than the batch")
    tensors = [*inputs, *(tensor for epilogue in epilogues for tensor in epilogue.tensors)]
    is_large, periods = exceeds_cache(tensors, device), [1, 1, *(periods or [1] * (desc.ndim - 2))]
    for shrink in (1, 2, 4):
        lengths = [1, *(ceil_div(run, shrink) for run in runs or [1] * len(reach))]
        box = _box(desc, device.lanes, (STREAMING if is_large else ROOMY) // taps, periods, lengths)
        size, extent = desc.dims[along], box.extents[along]
        variants = min(ceil_div(size, extent), 1 + 2 * ceil_div(reach[along - 1], extent) + (size % extent > 0))
        if (terms := box.size // box.width * taps * variants) <= LIMIT:
            break
    require(terms <= LIMIT, f"a thread would unroll {terms} terms; needs at most {LIMIT}")
    if is_large:
        epilogues = tuple(streaming(epilogue) if _fills_lines(epilogue, box) else epilogue for epilogue in epilogues)
    plan = StencilSweep(op, rule, box, periods[along], inputs, epilogues)
    items = box.counts.size // math.prod(plan.inner.values())
    return launch_threads("cores/stencil/sweep.cl.mako", plan, tensors, items, device)


def _box(desc: MemoryDesc, widest: int, most: int, periods: Sequence[int], runs: Sequence[int]) -> Box:
    """Along the lanes it spans a cache line, if it then has at `most` so many vectors, but not more than a block."""
    along, room = inner_dim(desc), desc.digits[-1].size
    width = max(4, min(widest, 1 << (ceil_div(room, periods[along]) - 1).bit_length()))
    extents = [period * min(run, ceil_div(size, period)) for size, period, run in zip(desc.dims, periods, runs)]
    extents[along] = unit = periods[along] * width
    wanted = max(runs[along], FLOATS_IN_LINE if 2 * math.prod(extents) // width <= most else 1)
    extents[along] = ceil_div(min(wanted, room), unit) * unit
    return Box(desc, tuple(extents), width)


def _fills_lines(epilogue: Epilogue, box: Box) -> bool:
    """Whether each line of the output is written by one box, or by boxes that follow one another."""
    desc = epilogue.output.desc
    is_like = desc.is_dense and desc.digits == box.desc.digits and desc.padded_dims == desc.dims
    return is_like and DTYPES[desc.dtype].size == 4 and desc.digits[-1].size % FLOATS_IN_LINE == 0
