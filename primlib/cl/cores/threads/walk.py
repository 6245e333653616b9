"""Gives each vector of a tensor a work-item, in memory order, so that neighbours touch neighbouring bytes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, lanes, unravel, var
from primlib.cl.plan import Launch, Tensor
from primlib.layout import MemoryDesc

VECTOR_BYTES = 16  # a GPU's widest access


def inner_dim(desc: MemoryDesc) -> int:
    """The dim along which elements lie closest together."""
    return desc.digits[-1].dim if desc.digits else desc.ndim - 1


def from_digits(desc: MemoryDesc, values: Sequence[Index]) -> tuple[Index, ...]:
    """The coordinates at which the layout's digits have these values."""
    coordinates = [Index()] * desc.ndim
    for digit, value in zip(desc.digits, values):
        coordinates[digit.dim] += value * digit.unit
    return tuple(coordinates)


def outside_padding(desc: MemoryDesc, coordinates: Sequence[Index]) -> tuple[Bound, ...]:
    """The bounds that hold where the coordinates name an element, and not the padding of a blocked layout."""
    dims = zip(coordinates, desc.dims, desc.padded_dims)
    return tuple(Bound(coordinate, size) for coordinate, size, padded in dims if size < padded)


@dataclass(frozen=True)
class Walk:
    """Where each work-item is in a tensor. The template starts with `begin` of walk.cl.mako, which defines `item`."""

    width: int  # the elements of one work-item
    items: int
    coordinates: tuple[Index, ...]  # as functions of `item` and the lane
    bounds: tuple[Bound, ...]  # these exclude a layout's padding, and the lanes past the end
    whole_bounds: tuple[Bound, ...]  # these exclude only the padding, which is enough for every item but the last

    @staticmethod
    def over(desc: MemoryDesc, width: int = 1) -> Walk:
        """The walk over a tensor's elements and padding, `width` at a time."""
        count = math.prod(desc.padded_dims)
        position = var("item") * width + lanes(width)
        coordinates = from_digits(desc, unravel(position, [digit.size for digit in desc.digits]))
        whole_bounds = outside_padding(desc, coordinates)
        bounds = whole_bounds
        if count % width:
            spare_lanes = -count % width
            bounds += (Bound(position, f"items * {width} - {spare_lanes}"),)
        return Walk(width, ceil_div(count, width), coordinates, bounds, whole_bounds)

    def launch(
        self,
        template: str,
        plan: Any,
        tensors: tuple[Tensor, ...],
        device: Device,
        scalars: Mapping[str, int] | None = None,
        in_place: bool = False,
        group: int = 256,
    ) -> Launch:
        """A launch with a work-item for each item. Their number is the argument `items`, and not in the source."""
        group = min(group, device.max_group)
        scalars = {"items": self.items, **(scalars or {})}
        return Launch(template, plan, tensors, (ceil_div(self.items, group),), (group,), scalars, in_place)
