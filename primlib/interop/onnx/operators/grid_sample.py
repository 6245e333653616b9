"""GridSample. Each neighbour of the sampled places is one gather from the flattened image."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import primlib.graph as g
from primlib import expr as e
from primlib.errors import InvalidArgument, Unimplemented
from primlib.expr import Expr
from primlib.graph import Value
from primlib.graph.ops.movement import taken_along
from primlib.interop.onnx.operators.indexing import next_digit
from primlib.interop.onnx.operators.resize import cubic_weight
from primlib.interop.onnx.operators.table import Context, as_wide_float, layer

# The neighbours of a place along one axis, counted from the element at or before it. Opset 16 has the longer names.
_NEIGHBOURS = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}
_NEIGHBOURS |= {"bilinear": _NEIGHBOURS["linear"], "bicubic": _NEIGHBOURS["cubic"]}


class _Sampling(NamedTuple):
    """The formulas of one axis. Each takes the grid's coordinate, from -1 to 1, and the size of the axis."""

    mode: str
    padding: str
    aligns_corners: bool
    neighbour: int

    def element(self, coordinate: Expr, size: Expr) -> Expr:
        """The element that the neighbour reads, or -1 for one of the padding's zeros."""
        place = self._place(coordinate, size)
        index = e.rint(place) if self.mode == "nearest" else e.floor(place) + self.neighbour
        index = e.rint(self._inside(index, size))
        return e.where((index >= 0) & (index < size), index, -1)

    def weight(self, coordinate: Expr, size: Expr) -> Expr:
        place = self._place(coordinate, size)
        distance = abs(place - e.floor(place) - self.neighbour)
        return cubic_weight(distance, -0.75, e.where) if "cubic" in self.mode else 1 - distance

    def _place(self, coordinate: Expr, size: Expr) -> Expr:
        place = (coordinate + 1) / 2 * (size - 1) if self.aligns_corners else ((coordinate + 1) * size - 1) / 2
        return place if "cubic" in self.mode else self._inside(place, size)

    def _inside(self, place: Expr, size: Expr) -> Expr:
        """The place after the padding has moved it into the image."""
        if self.padding == "reflection":
            edge = 0 if self.aligns_corners else -0.5
            span = e.maximum(size - 1 - 2 * edge, 1)
            place = edge + span - abs(e.call("fmod", abs(place - edge), 2 * span) - span)
        return place if self.padding == "zeros" else e.clamp(place, 0, size - 1)


@layer("GridSample", mode=_NEIGHBOURS, padding_mode=("zeros", "border", "reflection"))
def grid_sample(
    context: Context, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:  # fmt: skip
    batch, channels, *image = x.dims
    context.assume.match([batch, len(image)], [grid.dims[0], grid.dims[-1]])
    if (grid.ndim, grid.dims[0], grid.dims[-1]) != (x.ndim, batch, len(image)):
        raise InvalidArgument(f"grid has dims {grid.dims}; it needs {len(image)} coordinates for each of its places")
    if context.has_integers and mode != "nearest":
        raise Unimplemented(f"the input is {context.types[0]}; {mode} sampling needs floats")
    pixels = x.reshape([batch, channels, math.prod(image)])
    places = grid.reshape([batch, 1, math.prod(grid.dims[1:-1]), len(image)])
    places = as_wide_float(places)

    axes = []  # for each axis, the index and the weight of each neighbour
    for axis, size in enumerate(image):
        coordinate = places[..., len(image) - 1 - axis]  # the grid lists the last axis first
        samplings = [_Sampling(mode, padding_mode, bool(align_corners), each) for each in _NEIGHBOURS[mode]]
        indices = [g.elementwise(each.element, coordinate, size, dtype="s64") for each in samplings]
        weights = [g.elementwise(each.weight, coordinate, size) for each in samplings]
        axes.append(list(zip(indices, weights)))

    terms = []
    for corner in itertools.product(*axes):
        (flat, weight), *others = corner
        for (index, factor), size in zip(others, image[1:]):
            flat = g.elementwise(next_digit, flat, index, size)
            weight = weight * factor
        taken = taken_along(pixels, flat, 2)
        terms.append(taken if mode == "nearest" else taken * weight)
    return sum(terms[1:], terms[0]).reshape([batch, channels, *grid.dims[1:-1]])
