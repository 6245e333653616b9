"""Non-maximum suppression and the pooling of regions. Each has one kernel, for both families and every layout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts, with_varying_dims
from primlib.primitives.detection import MAX_SAMPLES, NonMaxSuppression, RoiAlign

GROUP = 64


@dataclass(frozen=True)
class DetectionKernel:
    """What the templates see. `coordinates` has the formula of each C variable that says what a work-item takes."""

    op: Any
    tensors: Mapping[str, Tensor]
    coordinates: Mapping[str, Index]
    max_samples: int = MAX_SAMPLES

    def at(self, tensor: Tensor, *coordinates: str | int) -> Index:
        """The offset of an element. A coordinate is a number, or the name of a C variable."""
        return tensor.at([var(each) if isinstance(each, str) else each for each in coordinates])


def _plan(op: Any, attr: Attr, template: str, axes: list[str], sized: str, group: int) -> Plan:
    """A work-item for each coordinate of the first axes of dst. The template also prints the dims of `sized`."""
    descs = with_varying_dims(op, attr, resolve_layouts(op, attr))
    if not op.dst.size:
        return Plan(descs, ())
    tensors = {name: Tensor(name, desc, writes=name == "dst") for name, desc in descs.items()}
    sizes = [tensors["dst"].size(axis) for axis in range(len(axes))]
    kernel = DetectionKernel(op, tensors, dict(zip(axes, unravel(var("item"), sizes))))
    items = op.dst.size // (op.dst.dims[-1] if len(axes) < op.dst.ndim else 1)
    printed = [*sizes, *(tensors[sized].size(axis) for axis in range(descs[sized].ndim))]
    path = f"ops/detection/{template}.cl.mako"
    grid = (ceil_div(items, group),)
    launch = Launch(path, kernel, tuple(tensors.values()), grid, (group,), {"items": items}, indices=printed)
    return Plan(descs, (launch,))


@implementation("cl:non_max_suppression:ref", is_generic=True)
def non_max_suppression(op: NonMaxSuppression, attr: Attr, device: Device) -> Iterator[Plan]:
    yield _plan(op, attr, "suppression", ["image", "category"], "order", group=1)


@implementation("cl:roi_align:ref", is_generic=True)
def roi_align(op: RoiAlign, attr: Attr, device: Device) -> Iterator[Plan]:
    axes = ["region", "channel", "bin_y", "bin_x"]
    yield _plan(op, attr, "roi_align", axes, "src", min(GROUP, device.max_group))


IMPLEMENTATIONS = {NonMaxSuppression: [non_max_suppression], RoiAlign: [roi_align]}
