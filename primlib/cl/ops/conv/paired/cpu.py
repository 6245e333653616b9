"""The planner of Winograd's inner product.

If dst and the post-ops' operands are matrices of f32, every size is a launch argument, so a network's layers share
their kernels.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.runtime_dims import known_of
from primlib.cl.cores.gemm_cpu.blocking import even_part
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, unravel, var
from primlib.cl.ops.conv.matrices import as_matrix, has_layout, pixels_of, window_scalars
from primlib.cl.ops.conv.support import channels_last_if_open, has_varying_image
from primlib.cl.ops.conv.winograd.costs import MIN_PAIRED_COLUMNS
from primlib.cl.ops.conv.winograd.weights import is_packed
from primlib.cl.packings.paired import LANES, NR, TRIPLE, Paired
from primlib.cl.plan import Launch, Plan, Tensor, in_scratch
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import Declined, require, require_elements, require_types, resolve_layouts
from primlib.primitives.conv import ConvForward

MR = 10  # with 20 accumulators, 6 vectors of B, 3 of A and 2 sums of partners, a tile takes 31 registers
MAX_KC = 11 * TRIPLE  # terms that are summed from zero; more would round worse
MAX_BLOCK_TILES = 10
MIN_BLOCK_TILES = 5  # with fewer, weights that come from memory would arrive too slowly
SMALL_BLOCK_TILES = 3  # for weights that stay in the second cache level
CACHED_FLOATS = 100 * 1024  # of either operand, in that level
LEAD = 64 * 1024  # bytes by which the prefetches of the weights run ahead
TASKS_PER_CORE = 4  # at most, so that a faster core can take some of a slower one's
NOISE_RATIO = 32  # a sum this much smaller than a tile's noise still allows the tile's error
# With less, scaling the rows and reading the weights take more time than the pairs save.
MIN_TERMS = 64
MIN_PIXELS = 40


@dataclass(frozen=True)
class PairedKernel:
    """All that the source depends on."""

    axes: str  # a letter for each axis of the window, or none if each output pixel reads the same pixel of src
    epilogue: Epilogue
    pixel: tuple[Index, ...]  # the epilogue's coordinates of the row `m`, without the channel

    def coordinates(self, channel: Index) -> list[Index]:
        return [self.pixel[0], channel, *self.pixel[1:]]


@implementation("cl:conv:paired_cpu", takes=("packed",))
def paired_cpu(op: ConvForward, attr: Attr, device: Device) -> Iterator[Plan]:
    require_vectors(device)
    descs = _choose_layouts(op, attr)
    if op.algorithm == "auto" and not op.weights.packing:
        _require_gain(op, descs, device)
    kernel = _kernel(op, descs, attr)
    pixels = pixels_of(descs["dst"])
    packing = descs["weights"].packing
    tiles, panels = ceil_div(pixels, MR), packing.columns // NR
    along_panels, along_tiles = _choose_grid(tiles, panels, device)
    block_tiles = _choose_block(ceil_div(tiles, along_tiles), ceil_div(panels, along_panels), packing.terms)
    scalars = {
        "pixels": pixels,
        "channels": op.group_inputs,
        "terms": packing.terms,
        "panels": panels,
        "block_tiles": block_tiles,
        "kc": even_part(ceil_div(packing.terms, TRIPLE), MAX_KC // TRIPLE) * TRIPLE,
        **window_scalars(op, kernel.axes),
    }
    scratch = in_scratch({"packed": (along_panels * along_tiles, block_tiles * MR, packing.terms)})
    epilogue = kernel.epilogue
    tensors = Tensor("src", descs["src"]), Tensor("weights", packing.storage), scratch["packed"]
    launch = Launch(
        "ops/conv/paired/cpu.cl.mako",
        kernel,
        (*tensors, *epilogue.tensors),
        (along_panels, along_tiles),
        (1, 1),
        scalars,
        wide=True,
        source_key=(kernel.axes, epilogue.formula, *map(known_of, epilogue.tensors)),
    )
    require(launch.scratch_size <= device.max_allocation, f"its rows take {launch.scratch_size} bytes of scratch")
    yield Plan(descs, (launch,), f"{MR}x{NR}", algorithm="winograd")


def _choose_layouts(op: ConvForward, attr: Attr) -> Descs:
    """The layouts, with packed weights. This declines what the kernel cannot compute."""
    require(op.algorithm != "direct", "algorithm is direct; needs winograd or auto")
    require(op.groups == 1 and not op.has_group_dim, f"groups is {op.groups}; needs 1, and no dim for it")
    require_types(op, ("f32",), "src", "weights")
    require_elements(op)
    require(is_packed(op), f"weights is {op.weights}; needs the layout any, for inference")
    require(op.group_inputs % LANES == 0, f"src has {op.group_inputs} channels; needs a multiple of {LANES}")
    require(op.group_outputs % NR == 0, f"dst has {op.group_outputs} channels; needs a multiple of {NR}")
    descs = resolve_layouts(op, attr, **channels_last_if_open(op))
    require(has_layout(descs["src"], "axb"), f"src is {descs['src']}; needs its channels last")
    require(not descs["dst"].packing, f"dst is {descs['dst']}; needs a layout that is not packed")
    packing = Paired(op.weights.size // op.group_outputs, op.group_outputs)
    require(op.weights.packing in (None, packing), f"weights is {op.weights}; needs packed_{packing}")
    return {**descs, "weights": descs["weights"].packed(packing)}


def _require_gain(op: ConvForward, descs: Descs, device: Device) -> None:
    pixels, packing = pixels_of(descs["dst"]), descs["weights"].packing
    require(device.has_separate_adders, "the device adds in its multiply-add units; needs an AMD CPU with AVX-512")
    require(has_layout(descs["dst"], "axb"), f"dst is {descs['dst']}; needs its channels last to gain")
    require(not has_varying_image(op), "the image's size varies; needs a fixed one to gain")
    require(packing.terms >= MIN_TERMS, f"a sum has {packing.terms} terms; needs {MIN_TERMS} to gain")
    require(
        packing.columns >= MIN_PAIRED_COLUMNS, f"dst has {packing.columns} channels; needs {MIN_PAIRED_COLUMNS} to gain"
    )
    require(pixels >= MIN_PIXELS, f"dst has {pixels} pixels; needs {MIN_PIXELS} to gain")


def _kernel(op: ConvForward, descs: Descs, attr: Attr) -> PairedKernel:
    """The epilogue's tensors are matrices of any size if they can be. Otherwise their sizes are in the source."""
    is_pointwise = all(axis.kernel == axis.stride == 1 and axis.before == axis.after == 0 for axis in op.axes)
    axes = "" if is_pointwise else "dhw"[-len(op.axes) :]
    dst = descs["dst"]
    epilogue = Epilogue.of(descs, attr, op=op)
    try:
        return PairedKernel(axes, epilogue.map_tensors(lambda tensor: as_matrix(tensor, dst)), (var("m"),))
    except Declined:
        return PairedKernel(axes, epilogue, tuple(unravel(var("m"), [dst.dims[0], *dst.dims[2:]])))


def _choose_grid(tiles: int, panels: int, device: Device) -> tuple[int, int]:
    """How many work-items share the panels, and how many the tiles."""
    cores = device.compute_units

    def time(grid: tuple[int, int]) -> float:
        """Packing a tile costs about half a panel, and fetching a panel about half a tile."""
        return (ceil_div(panels, grid[0]) + 0.5) * (ceil_div(tiles, grid[1]) + 0.5)

    grids = [(count, min(tiles, cores // count)) for count in range(1, min(cores, panels) + 1)]
    along_panels, along_tiles = min(grids, key=time)
    whole_blocks = tiles // (along_tiles * MAX_BLOCK_TILES)
    return along_panels, along_tiles * max(1, min(TASKS_PER_CORE, whole_blocks))


def _choose_block(tiles: int, panels: int, terms: int) -> int:
    """How many of its tiles a work-item packs at once. All of its panels then pass by them."""
    if panels * NR * terms <= CACHED_FLOATS:
        return even_part(tiles, SMALL_BLOCK_TILES)
    return even_part(tiles, min(MAX_BLOCK_TILES, max(MIN_BLOCK_TILES, CACHED_FLOATS // (MR * terms))))
