"""The stencil core on a CPU: a thread computes a stretch of tiles, in the output's memory order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.cl.codegen.emitter import Emitter
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.stencil import Stencil, batch_size
from primlib.cl.cores.stencil.tile import StencilTile, at_bucket, place_name
from primlib.cl.cores.stencil.vector_code import VectorCode
from primlib.cl.cores.threads.threads import LINE_BYTES, exceeds_cache, launch_threads, streaming
from primlib.cl.cores.threads.walk import inner_dim
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, condition, lanes, power_of_two_from, unravel, var
from primlib.cl.plan import Launch
from primlib.dtypes import DTYPES, FLOATS
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.planning.require import require, require_elements, require_types

FLOATS_IN_LINE = LINE_BYTES // 4
SHORT_DIM = 16  # a dim with no more tiles than this is not worth dividing among threads

# On a CPU, a term is one tap of one vector of outputs.
GROWTH_TERMS = 16  # a tile grows to a whole cache line if it then has no more terms than this
STREAMING_GROWTH_TERMS = 32  # the same for an output so large that its stores bypass the cache
NARROW = 4  # the lanes of the vectors that are tried at the end of a row whose length varies
MAX_TERMS = 700  # in the interior and all the edges together; more would take too long to compile


class CodePath(NamedTuple):
    """The code for one kind of tile. An empty test always holds."""

    title: str
    applies: str  # the C test that a tile is of this kind
    statements: list[str]
    succeeded: str = ""  # the C test that the results are right, so that no later path is needed


@dataclass(frozen=True)
class CpuStencilKernel:
    """The plan of cpu.cl.mako.

    Threads share out items, which form rows of `steps`. The row gives a tile's position along `row_dims`, and the step
    that along `step_dim`. If there is a `short_dim`, each item loops over all the tiles along it.
    """

    stencil: Stencil
    tile: StencilTile
    period: int  # along the vectors' dim
    row_dims: tuple[int, ...]  # the first is the batch
    step_dim: int
    short_dim: int | None

    @property
    def steps(self) -> Index | int:
        return self.tile.count(self.step_dim)

    @property
    def items(self) -> int:
        return math.prod(self.tile.counts[dim] for dim in (*self.row_dims, self.step_dim))

    @property
    def outer_positions(self) -> dict[str, Index]:
        """The tile's variables that follow from `row` and `step`."""
        names = self.tile.variables
        sizes = [batch_size(self.stencil.epilogues[0].output), *map(self.tile.count, self.row_dims[1:])]
        positions = {names[dim]: position for dim, position in zip(self.row_dims, unravel(var("row"), sizes))}
        return positions | {names[self.step_dim]: var("step")}

    @property
    def inner_loop(self) -> dict[str, int]:
        """The variable and the count of the loop within an item, if there is one."""
        if self.short_dim is None:
            return {}
        return {self.tile.variables[self.short_dim]: self.tile.counts[self.short_dim]}

    def code_paths(self, io: Emitter) -> Iterator[CodePath]:
        """The paths in the order in which a tile tries them: speculative, interior, and then one for each edge."""
        name = self.tile.variables[self.tile.vector_dim]
        count = self.tile.counts[self.tile.vector_dim]
        # A speculative tile may be stored twice, which would be wrong if the epilogue read the output.
        code = self._unroll(io, is_speculative=not self.stencil.epilogues[0].reads_output)
        is_varying = self.tile.varies(self.tile.vector_dim)
        if is_varying:
            in_interior = code.interior_bounds
        else:
            in_interior = [Bound(var(name, count) - code.interior.start, len(code.interior))]
        if code.interior:
            if condition(code.assumed_bounds) or code.no_nan_test():
                title = "The fast path, for a tile that touches no edge and meets no NaN."
                applies = condition([*in_interior, *code.assumed_bounds])
                yield CodePath(title, applies, code.statements, code.no_nan_test())
                statements = self._unroll(io).statements
            else:
                statements = code.statements
            yield CodePath(f"A tile in the interior along {name}.", condition(in_interior), statements)
        if is_varying:
            if any(bound.value.low < 0 for bound in in_interior):
                start = self._unroll(io, edge=0)
                applies = condition([Bound(var(name), 1), *start.interior_bounds])
                yield CodePath(f"The edge where {name} is 0, in a long row.", applies, start.statements)
            yield CodePath(f"Any other edge along {name}, in narrower tiles.", "", self._in_narrower_tiles(io))
            return
        for edge in range(count):
            if edge not in code.interior:
                applies = f"{name} == {edge}" if count > 1 else ""
                yield CodePath(f"The edge where {name} is {edge}.", applies, self._unroll(io, edge).statements)

    def _in_narrower_tiles(self, io: Emitter) -> list[str]:
        """The code for any tile of a varying row: a loop over narrow vectors, or at an edge over their elements."""
        tile = self.tile
        dim, name = tile.vector_dim, tile.variables[tile.vector_dim]
        width = NARROW if tile.width > NARROW else 1
        extents = tuple(width if each == dim else extent for each, extent in enumerate(tile.extents))
        narrow = replace(self, tile=replace(tile, extents=extents, width=width))
        code = narrow._unroll(io)
        body = code.statements
        if width > 1:
            body = [f"if ({io.test(code.interior_bounds)}) {{", *body, "} else {", *narrow._in_narrower_tiles(io), "}"]
        parts = tile.extents[dim] // width
        all_parts = ceil_div(self.stencil.epilogues[0].output.size(dim), width)
        return [
            f"const index_t first = {name} * {parts}, end = min(first + {parts}, {all_parts});",
            f"for (index_t {name} = first; {name} < end; ++{name}) {{",
            *body,
            "}",
        ]

    def _unroll(self, io: Emitter, edge: int | None = None, is_speculative: bool = False) -> VectorCode:
        """The code for a tile of the interior, or for the one at position `edge` along the vectors' dim."""
        tile = self.tile
        code = VectorCode(self.stencil.inputs, tile, io, is_speculative)
        for vector in sorted(tile.vectors(), key=self._line_of):  # the stores to one cache line stay together
            if edge is not None:
                vector = [coordinate.substitute(**{tile.variables[tile.vector_dim]: edge}) for coordinate in vector]
            if vector[tile.vector_dim].low >= tile.desc.dims[tile.vector_dim]:
                continue
            code.comment(f"The outputs from {place_name(vector)}.")
            shared_bounds, lane_bounds = code.element_bounds(self.stencil.epilogues[0].output, vector)
            for epilogue, value in zip(self.stencil.epilogues, self._results(code, vector)):
                code.statements.append(_store(io, epilogue, vector, value, tile.width, shared_bounds + lane_bounds))
        return code

    def _line_of(self, vector: list[Index]) -> list[int]:
        """Where a vector lies in the tile, along every dim but its own."""
        return [coordinate.constant for dim, coordinate in enumerate(vector) if dim != self.tile.vector_dim]

    def _results(self, code: VectorCode, vector: list[Index]) -> list[str]:
        """The C of each output for one vector.

        All the lanes that a rule sees must use the same taps. With a period of 2, the rule therefore runs once for a
        vector of even elements and once for the odd ones, and the two phases are then interleaved.
        """
        dim = self.tile.vector_dim
        first = vector[dim].at(0)
        skipped = first.constant % (self.period * code.width)  # the phases' elements that come before this vector
        phases = []
        for phase in range(self.period):
            element = list(vector)
            element[dim] = first - skipped + phase + lanes(code.width) * self.period
            phases.append([code.emit(result) for result in self.stencil.rule(self.stencil.op, code, element)])
        if self.period == 1:
            return phases[0]
        results = []
        for by_phase in zip(*phases):
            picks = [(by_phase[i % self.period], i // self.period) for i in range(skipped, skipped + code.width)]
            results.append(code.emit(code.shuffle("interleaved", picks)))
        return results


def require_cpu_stencil(op: Op, device: Device) -> None:
    """Decline unless this kernel can serve the device and the op's types."""
    device.require_family("cpu")
    require_types(op, ("f64", *FLOATS, "s8", "u8"), *(name for name in op.descs if name != "workspace"))
    require_elements(op)


def cpu_launches(
    stencil: Stencil,
    device: Device,
    taps: int,
    reach: Sequence[int],
    periods: Sequence[int] = (),
    wanted_extents: Sequence[int] = (),
) -> tuple[Launch, ...]:
    """The launches that apply a stencil whose outputs have `taps` terms each.

    `reach` says, for each dim, how far from its ends an output can be and still read past them. `periods` has a value
    for each spatial dim. `wanted_extents` asks for a larger tile, in which outputs share work, and is met if it can be.
    """
    output = at_bucket(stencil.output)
    vector_dim = inner_dim(output)
    require(output.digits and vector_dim != 0, f"the output is {output}; needs an innermost dim other than the batch")
    periods = [1, 1, *periods] if periods else [1] * output.ndim
    is_large = exceeds_cache(stencil.tensors, device)
    most_vectors = (STREAMING_GROWTH_TERMS if is_large else GROWTH_TERMS) // taps
    has_f64 = any(tensor.desc.dtype == "f64" for tensor in stencil.tensors)
    widest = device.lanes // 2 if has_f64 else device.lanes
    for shrink in (1, 2, 4):
        wanted = [ceil_div(extent, shrink) for extent in wanted_extents or [1] * output.ndim]
        tile = _tile(output, widest, most_vectors, periods, wanted)
        terms = tile.size // tile.width * taps * _copies_of_code(tile, reach[vector_dim])
        if terms <= MAX_TERMS:
            break
    require(terms <= MAX_TERMS, f"a thread would unroll {terms} terms; needs at most {MAX_TERMS}")

    tensors = stencil.tensors
    if is_large:
        epilogues = [streaming(each) if _fills_lines(each, tile) else each for each in stencil.epilogues]
        stencil = replace(stencil, epilogues=tuple(epilogues))
    dims = [dim for dim in output.order if dim != 0 and tile.counts[dim] > 1] or [1]
    short_dim = dims.pop() if len(dims) > 1 and tile.counts[dims[-1]] <= SHORT_DIM else None
    tile = tile.over(stencil.output)
    kernel = CpuStencilKernel(stencil, tile, periods[vector_dim], (0, *dims[:-1]), dims[-1], short_dim)
    *before, launch = launch_threads("cores/stencil/cpu.cl.mako", kernel, tensors, kernel.items, device)
    streams = tuple(epilogue.output.streams for epilogue in stencil.epilogues)
    return (*before, stencil.with_sizes(launch, tile, streams))


def _tile(
    desc: MemoryDesc, widest: int, most_vectors: int, periods: Sequence[int], wanted: Sequence[int]
) -> StencilTile:
    """The tile near `wanted`. It spans a cache line if it then has at most `most_vectors`, and stays in a block."""
    dim = inner_dim(desc)
    contiguous = desc.digits[-1].size
    per_phase = ceil_div(contiguous, periods[dim])
    width = max(4, min(widest, power_of_two_from(per_phase)))
    extents = [period * min(count, ceil_div(size, period)) for size, period, count in zip(desc.dims, periods, wanted)]
    unit = periods[dim] * width
    extents[dim] = unit
    can_double = 2 * math.prod(extents) // width <= most_vectors
    length = max(wanted[dim], FLOATS_IN_LINE) if can_double else wanted[dim]
    extents[dim] = ceil_div(min(length, contiguous), unit) * unit
    return StencilTile(desc, tuple(extents), width)


def _copies_of_code(tile: StencilTile, reach: int) -> int:
    """How often the kernel has the tile's code, at most: for the interior, for each edge, and for a last short tile."""
    if tile.varies(tile.vector_dim):
        return 4  # the interior, the start of a row, narrow vectors and single elements
    size = tile.desc.dims[tile.vector_dim]
    extent = tile.extents[tile.vector_dim]
    edges = 2 * ceil_div(reach, extent)
    if size % extent:
        edges += 1
    return min(tile.counts[tile.vector_dim], 1 + edges)


def _fills_lines(epilogue: Epilogue, tile: StencilTile) -> bool:
    """Whether each cache line of the output is written by one tile, or by tiles that follow one another."""
    desc = epilogue.output.desc
    is_laid_out_alike = desc.is_dense and desc.digits == tile.desc.digits and desc.padded_dims == desc.dims
    return is_laid_out_alike and DTYPES[desc.dtype].size == 4 and desc.digits[-1].size % FLOATS_IN_LINE == 0


def _store(io: Emitter, epilogue: Epilogue, vector: list[Index], value: str, width: int, bounds: list[Bound]) -> str:
    """The statement that stores a vector. The whole numbers of pooling's workspace need no rounding."""
    output = epilogue.output
    if output.name == "workspace" and not DTYPES[output.desc.dtype].is_float:
        return io.finish_integers(epilogue, vector, f"convert_{io.vector('int', width)}({value})", width, bounds)
    return io.finish(epilogue, vector, value, width, bounds)
