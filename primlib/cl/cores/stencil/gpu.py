"""The stencil core on a GPU: a work-item computes one tile."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.stencil.scalar_code import ScalarCode
from primlib.cl.cores.stencil.stencil import Stencil
from primlib.cl.cores.stencil.tile import StencilTile, element_bounds, place_name
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index
from primlib.cl.plan import Plan
from primlib.expr import Expr, maximum, variable
from primlib.op import Descs, Op
from primlib.planning.require import require_elements, require_types

FLOAT_TYPES = ("f32", "f16", "bf16")
GROUP = 128  # work-items; a tile takes many registers, and small groups fill a compute unit more evenly


class RowMerge(NamedTuple):
    """How the results for the rows of a window become one."""

    identity: float
    formula: Expr  # over `total` and `row`


SUM = RowMerge(0.0, variable("total") + variable("row"))
MAXIMUM = RowMerge(-math.inf, maximum(variable("total"), variable("row")))


class VectorStore(NamedTuple):
    """One vector of results on its way to an output."""

    epilogue: Epilogue
    coordinates: list[Index]
    values: Sequence[str]  # the C of each lane
    bounds: list[Bound]


@dataclass(frozen=True)
class GpuStencilKernel:
    """The plan of gpu.cl.mako."""

    stencil: Stencil
    tile: StencilTile
    window_rows: int = 1  # if there are more, an output merges the rule's results for each `window_row`
    merge: RowMerge = SUM

    def unroll(self) -> tuple[ScalarCode, list[VectorStore]]:
        """Run the rule for each element of the tile. Only rendering calls this, so that planning stays quick."""
        stencil = self.stencil
        code = ScalarCode(stencil.inputs)
        stores = []
        for vector in self.tile.vectors():
            elements = [_at_lane(vector, lane) for lane in range(self.tile.width)]
            results_by_lane = []
            for element in elements:
                code.comment(f"The output at {place_name(element)}.")
                results_by_lane.append([code.emit(result) for result in stencil.rule(stencil.op, code, element)])
            bounds = element_bounds(stencil.epilogues[0].output, elements[0])
            for epilogue, values in zip(stencil.epilogues, zip(*results_by_lane)):
                stores.append(VectorStore(epilogue, vector, values, bounds))
        return code, stores


def require_gpu_stencil(op: Op, device: Device, types: Collection[str] = FLOAT_TYPES) -> None:
    """Decline unless this kernel can serve the device and the op's types."""
    device.require_family("gpu")
    require_types(op, types, *(name for name in op.descs if name != "workspace"))
    require_elements(op)


def gpu_plans(stencil: Stencil, tiles: Iterable[StencilTile], descs: Descs, device: Device) -> Iterator[Plan]:
    """One plan for each of the tiles."""
    for tile in tiles:
        yield gpu_plan(GpuStencilKernel(stencil, tile), descs, device)


def gpu_plan(kernel: GpuStencilKernel, descs: Descs, device: Device) -> Plan:
    has_loop = kernel.window_rows > 1
    template = "cores/stencil/gpu_rows.cl.mako" if has_loop else "cores/stencil/gpu.cl.mako"
    kernel = replace(kernel, tile=kernel.tile.over(kernel.stencil.output))
    launch = kernel.tile.walk.launch(template, kernel, kernel.stencil.tensors, device, group=GROUP)
    launch = kernel.stencil.with_sizes(launch, kernel.tile, kernel.window_rows)
    return Plan(descs, (launch,), tile_label(kernel.tile, has_loop))


def tile_label(tile: StencilTile, by_rows: bool) -> str:
    return f"{tile.label}/rows" if by_rows else tile.label


def _at_lane(vector: list[Index], lane: int) -> list[Index]:
    return [coordinate.at(lane) for coordinate in vector]
