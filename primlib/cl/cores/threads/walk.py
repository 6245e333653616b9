"""One work-item for each vector of a tensor, in memory order, so that neighbours touch neighbouring bytes."""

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
    return tuple(Bound(at, size) for at, size, padded in zip(coordinates, desc.dims, desc.padded_dims) if size < padded)


@dataclass(frozen=True)
class Walk:
    """A template starts with `walk.begin()` from include/walk.cl.mako, which defines `item`."""

    width: int
    items: int
    coordinates: tuple[Index, ...]  # of `item` and the lane
    bounds: tuple[Bound, ...]  # these exclude a layout's padding, and the lanes past the end
    whole_bounds: tuple[Bound, ...]  # enough for every item but the last

    @staticmethod
    def over(desc: MemoryDesc, width: int = 1) -> Walk:
        position, count = var("item") * width + lanes(width), math.prod(desc.padded_dims)
        coordinates = from_digits(desc, unravel(position, [digit.size for digit in desc.digits]))
        bounds = outside_padding(desc, coordinates)
        tail = [Bound(position, f"items * {width} - {-count % width}")] if count % width else []
        return Walk(width, ceil_div(count, width), coordinates, (*bounds, *tail), bounds)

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
        group = min(group, device.max_group)
        scalars = {"items": self.items, **(scalars or {})}
        return Launch(template, plan, tensors, (ceil_div(self.items, group),), (group,), scalars, in_place)
