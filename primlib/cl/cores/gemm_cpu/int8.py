"""The planner of a GEMM of bytes by packed weights, which is what a quantized network runs. int8.cl.mako prints it.

A step of bytes takes four terms, so whatever surrounds the micro-kernel weighs four times as much as it does for
floats. This kernel therefore has no blocks of K, and never copies a term of A twice. A work-item runs this nest:

    stage the pixels that its rows of A read, unless they are read in place
    for each panel of NR columns:
        for each tile of MR rows:
            micro_kernel: sums = A[rows, all of K] @ B[all of K, panel]
            take the sums through the epilogue, and store them

To *stage* is to copy a range of the image into private memory, with its padding written out and its channels filled up
to whole words. The micro-kernel then moves a convolution's window over that copy. A matmul's row is a single pixel.

A step multiplies either bytes or pairs of 16 bits:

- Bytes need signed weights. Staging makes a signed A unsigned by adding 128, and fills the padding with A's zero point.
  What the zero points add to a sum is subtracted afterwards, from the sums of B's columns and of A's rows.
- For pairs, both factors lose their zero points as they are widened: A as it is staged, and B once for each panel.

Without VNNI, a step of bytes saturates unless one factor keeps to 7 bits, which is how models are quantized for such
processors. There a work-item looks at its own parts of A and B, and takes pairs if neither does.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace

from primlib.attr import Attr
from primlib.cl.cores.arithmetic import MAX_ZERO_POINT, Arithmetic, DotProduct
from primlib.cl.cores.contraction import Contraction, M, Operand
from primlib.cl.cores.gemm_cpu import blocking
from primlib.cl.cores.gemm_cpu.axes import Loop, covered, is_contiguous
from primlib.cl.cores.gemm_cpu.blocking import CacheBlock, MicroTile
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.cores.gemm_cpu.micro_kernel import UNROLL, MicroKernel
from primlib.cl.cores.gemm_cpu.store import TileStore
from primlib.cl.cores.threads.threads import LINE_BYTES
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, power_of_two_within, var
from primlib.cl.plan import Launch, Tensor
from primlib.dtypes import DTYPES
from primlib.op import Op
from primlib.planning.require import require, require_elements, require_types, resolve_layouts

MIN_COLUMNS = 4  # the fewest lanes that a dot-product instruction has
MAX_ROWS = 512  # of a work-item
WORD = 4  # terms that lie together in B, and to which a pixel's channels are filled up
# These sizes are in bytes.
A_BLOCK = 128 * 1024  # a work-item's rows of A, which it reads again for each panel
B_BLOCK = 512 * 1024  # a work-item's panels, so that large weights give the cores several tasks to balance
MAX_PRIVATE = 512 * 1024  # the staged pixels, and also a widened panel


@dataclass(frozen=True)
class PixelGrid:
    """A as an image of numbered pixels, padding included. A row of A is the channels of the pixels under a window."""

    source: Operand  # the element at the variables `line`, `x` and `channel`, out of bounds in the padding
    channels: int
    width: int = 1  # pixels in a line
    rows: tuple[Loop, ...] = (Loop(1, 1),)  # how the window moves with M, innermost first; the last has any size
    taps: tuple[Loop, ...] = ()  # the pixels of a window, innermost first
    line_bound: Bound | None = None  # fails where step `tap` of the outermost of those lies in the padding for row `m`

    @property
    def first_pixel(self) -> Index:
        """The number of the first pixel under the window of row `m`."""
        *inner, outermost = self.rows
        pixel = M // covered(inner) * outermost.stride
        for level, loop in enumerate(inner):
            pixel += M // covered(inner[:level]) % loop.size * loop.stride
        return pixel

    @property
    def reach(self) -> int:
        """The pixels from the first under a window to the last, both included."""
        return 1 + sum((size - 1) * stride for size, stride in self.taps)

    def span(self, rows: int) -> int:
        """The most pixels that so many neighbouring rows read, with those that they skip."""
        pixels = (rows - 1) * self.rows[0].stride + self.reach
        for level, (inner, outer) in enumerate(zip(self.rows, self.rows[1:]), 1):
            jumps = ceil_div(rows - 1, covered(self.rows[:level]))
            pixels += jumps * max(0, outer.stride - inner.size * inner.stride)
        return pixels


@dataclass(frozen=True)
class Int8Gemm:
    """The decisions for one kernel."""

    contraction: Contraction
    image: PixelGrid
    tile: MicroTile
    micro_kernel: MicroKernel
    block: CacheBlock
    pixel_words: int  # the words of one pixel's channels
    staged_pixels: int  # the room for them; 0 if A is read in place
    copy_width: int  # of the vectors in which channels are staged
    in_pairs: Int8Gemm | None = None  # what a work-item runs instead if its bytes could saturate
    store = TileStore(is_by_rows=True, column_run=None, is_unrolled=False)

    @property
    def arithmetic(self) -> Arithmetic:
        return self.contraction.arithmetic

    @property
    def label(self) -> str:
        return f"{self.tile.mr}x{self.tile.nr}{'s16' if self.widens or self.in_pairs else 'u8s8'}"

    @property
    def widens(self) -> bool:
        """Whether a step takes pairs of 16 bits."""
        return self.arithmetic.terms_per_step == 2

    @property
    def steps(self) -> int:
        """The steps of a whole sum."""
        return self.pixel_words * covered(self.image.taps)

    @property
    def has_partial_panel(self) -> bool:
        return self.contraction.n % self.tile.nr != 0

    @property
    def shift(self) -> int:
        """What staging adds to each byte of A to make it unsigned."""
        return 128 if not self.widens and self.contraction.a.tensors[0].desc.dtype == "s8" else 0

    @property
    def column_sums_kernel(self) -> MicroKernel | None:
        """Multiplies one word, again and again, by a panel. It is needed if the bytes of A have a zero point."""
        if self.widens or not (self.shift or self.contraction.a.zero_points):
            return None
        return MicroKernel(replace(self.tile, mr=1), self.arithmetic, "column_sums", b_space="global", a_stride=0)

    @property
    def needs_row_sums(self) -> bool:
        return not self.widens and self.contraction.b.zero_points is not None

    @property
    def word_loops(self) -> list[Loop]:
        return _word_loops(self.image, self.pixel_words)

    @property
    def skips_padding(self) -> bool:
        """Whether a tile at the top or the bottom of an image leaves out the taps that are padding in all its rows."""
        image = self.image
        if image.line_bound is None or covered(image.rows[:-2]) < self.tile.mr:
            return False
        return self.micro_kernel.inner_steps * image.taps[-1].size == self.steps

    @property
    def short_kernel(self) -> MicroKernel | None:
        """For a last tile that is at most half full, if the number of rows may be small."""
        is_worth_it = self.contraction.unit("m") == 1 and self.tile.mr > 1
        return self.micro_kernel.shortened(self.tile.mr // 2) if is_worth_it else None

    @property
    def zero_point_ranges(self) -> list[tuple[Tensor, Index, int, int]]:
        """The zero points whose type holds more than the kernel can take, each with its offset and its limits."""
        ranges = dict.fromkeys(self.contraction.wide_zero_points, (-MAX_ZERO_POINT, MAX_ZERO_POINT))
        a, *zero_points = self.contraction.a.tensors
        if zero_points and zero_points[0].desc.dtype != a.desc.dtype and not self.widens:  # it has to fill the padding
            ranges[zero_points[0]] = int(DTYPES[a.desc.dtype].lowest), int(DTYPES[a.desc.dtype].highest)
        return [(tensor, Index(), *limits) for tensor, limits in ranges.items()]

    @property
    def row_tensors(self) -> list[tuple[Tensor, range]]:
        """The epilogue's tensors that have an element for each result, each with the columns that start a line."""
        full = self.contraction.epilogue.full_tensors
        return [(tensor, range(0, self.tile.nr, LINE_BYTES // DTYPES[tensor.desc.dtype].size)) for tensor in full]

    @property
    def known(self) -> Hashable:
        """All that the source depends on."""
        image = self.image
        geometry = str(image.source.offset), image.channels, image.width, image.rows, image.taps, str(image.line_bound)
        return self.contraction.known, geometry, self.micro_kernel, self.staged_pixels, self.copy_width

    def launch(self, device: Device) -> Launch:
        contraction = self.contraction
        tiles, panels = ceil_div(contraction.m, self.tile.mr), ceil_div(contraction.n, self.tile.nr)
        threads = blocking.choose_threads(device, self.block, contraction.batches, tiles, panels, self.steps, False)
        return Launch(
            "cores/gemm_cpu/int8.cl.mako",
            self,
            contraction.tensors,
            grid=(threads.along_n, threads.along_m, contraction.batches),
            group=(1, 1, 1),
            scalars={"m_size": contraction.m},
            indices=contraction.indices,
            source_key=self.known,
        )


def choose_int8_arithmetic(op: Op, attr: Attr, device: Device) -> Arithmetic:
    """The arithmetic of the op's src and weights. It declines whatever is not an exact sum of products of bytes."""
    require_vectors(device)
    require_types(op, ("u8", "s8"), "src", "weights")
    require_elements(op)
    descs = resolve_layouts(op, attr)
    arithmetic = Arithmetic.of(op, descs, attr, "src", "weights")
    require(arithmetic.is_integer, "scales change along a sum; needs only scales that apply to a whole sum")
    if descs["weights"].dtype == "u8":
        return replace(arithmetic, dot=DotProduct("s16", is_native=not device.why_unsupported("dot:s16")))
    has_vnni = not device.why_unsupported("dot:u8s8")
    return replace(arithmetic, dot=DotProduct("u8s8", is_native=has_vnni, may_saturate=not has_vnni))


def choose_int8_tile(device: Device, arithmetic: Arithmetic, m: int, n: int, repeats: bool = False) -> MicroTile:
    """The tile for a C of `m` by `n`. Without VNNI, a step needs registers for a product and for a vector of ones."""
    require(n >= MIN_COLUMNS, f"the product has {n} columns; needs {MIN_COLUMNS}")
    assert arithmetic.dot
    return blocking.choose_tile(device, m, n, spare=0 if arithmetic.dot.is_native else 2, repeats=repeats)


def plan_int8_gemm(contraction: Contraction, image: PixelGrid, tile: MicroTile) -> Int8Gemm:
    """The GEMM on `tile`. B must lie in panels, with WORD terms of each column together."""
    contraction.require_no_overflow()
    _require_simple_zero_points(contraction)
    require(is_contiguous(contraction.output.offset, "n", tile.lanes), "dst is strided; needs contiguous channels")
    dot = contraction.arithmetic.dot
    if not (dot and dot.may_saturate):
        return _plan(contraction, image, tile, "micro_kernel")
    pairs = replace(contraction.arithmetic, dot=DotProduct("s16"))
    in_pairs = _plan(replace(contraction, arithmetic=pairs), image, tile, "micro_kernel_of_pairs")
    return _plan(contraction, image, tile, "micro_kernel", in_pairs)


def _plan(
    contraction: Contraction, image: PixelGrid, tile: MicroTile, name: str, in_pairs: Int8Gemm | None = None
) -> Int8Gemm:
    terms = contraction.arithmetic.terms_per_step
    widens = terms < WORD
    pixel_words = ceil_div(image.channels, WORD) * WORD // terms
    panel_bytes = 4 * pixel_words * covered(image.taps) * tile.nr
    require(not widens or panel_bytes <= MAX_PRIVATE, f"a sum has {contraction.k} terms; needs a panel to fit a cache")

    source = image.source
    has_runs = source.offset.substitute(channel=var("channel", image.channels)).stride_along("channel") == 1
    is_words = has_runs and image.channels % WORD == 0 and source.tensors[0].desc.dtype == "u8"
    is_in_place = is_words and not (widens or in_pairs or image.taps or source.bounds)
    tiles = in_pairs.block.tiles if in_pairs else _most_tiles(image, tile, 4 * pixel_words)
    staged_pixels = 0 if is_in_place else image.span(tiles * tile.mr)
    staged_bytes = 4 * pixel_words * staged_pixels
    require(staged_bytes <= MAX_PRIVATE, f"a tile's windows span {staged_bytes} bytes; needs at most {MAX_PRIVATE}")

    *inner_loops, outermost = _word_loops(image, pixel_words)
    kernel = MicroKernel(
        tile,
        contraction.arithmetic,
        name,
        a_space="global" if is_in_place else "private",
        b_space="private" if widens else "global",
        a_stride=outermost.stride,
        inner_loops=tuple(inner_loops),
    )
    if len(kernel.unrolled_offsets) == 1:  # each turn of its loop can then prefetch a line for each that a step reads
        kernel = replace(kernel, b_prefetches=ceil_div(terms * tile.nr * UNROLL, 4 * LINE_BYTES))
    block = CacheBlock(contraction.k, panels=max(1, B_BLOCK // (contraction.k * tile.nr)), tiles=tiles)
    copy_width = min(16, power_of_two_within(image.channels)) if has_runs else 1
    return Int8Gemm(contraction, image, tile, kernel, block, pixel_words, staged_pixels, copy_width, in_pairs)


def _require_simple_zero_points(contraction: Contraction) -> None:
    """A has at most one zero point, and B at most one for each column."""
    a, b = contraction.a.zero_points, contraction.b.zero_points
    for zero_points in [*contraction.wide_zero_points, *(a.tensors if a else ())]:
        count = zero_points.desc.size
        require(count == 1 and not zero_points.desc.varying, f"{zero_points.name} has {count} values; needs one")
    require(not b or "k" not in b.offset.variables, "weights_zero_points change along a sum; needs one for a column")


def _most_tiles(image: PixelGrid, tile: MicroTile, pixel_bytes: int) -> int:
    """The tiles of a work-item: as many as keep its part of A in cache, besides what a single window spans."""
    room = min(A_BLOCK + image.span(2) * pixel_bytes, MAX_PRIVATE)
    fitting = (
        tiles for tiles in range(MAX_ROWS // tile.mr, 0, -1) if image.span(tiles * tile.mr) * pixel_bytes <= room
    )
    return next(fitting, 1)


def _word_loops(image: PixelGrid, pixel_words: int) -> list[Loop]:
    """K as nested loops through the words of A, innermost first. Taps that lie side by side join the channels."""
    nest = [Loop(pixel_words, 1)]
    for size, stride in image.taps:
        if stride * pixel_words == math.prod(nest[-1]):
            nest[-1] = Loop(nest[-1].size * size, nest[-1].stride)
        else:
            nest.append(Loop(size, stride * pixel_words))
    return nest
