"""Plans the cumulative sum. The fast kernels see a tensor as outer x length x inner, where length is the axis.

Those three sizes are launch arguments, so problems of all shapes share a few programs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.index import Index, ceil_div, lanes, power_of_two_within, round_up, unravel, var
from primlib.cl.ops.scan.kernel import ScanKernel, lane_steps
from primlib.cl.plan import Launch, Plan, Tensor, in_scratch
from primlib.op import Descs
from primlib.planning.implementation import implementation
from primlib.planning.require import require, require_elements, resolve_layouts, with_varying_dims
from primlib.primitives.scan import CumulativeSum

CPU_WIDTH = 16  # elements in a vector, which is a cache line of f32
CPU_SHORTEST_PART = 2**16  # elements; a shorter part is not worth a second launch
CPU_SHORTEST_ROW = 64  # that is worth a work-group of its own, and vectors along it
GPU_WIDTH = 4
GPU_GROUP = 256
GPU_ITEMS_PER_UNIT = 1024  # as many work-items as keep a compute unit busy
GPU_SHORTEST_ROW = 128  # that is worth a work-group of its own
GPU_TILES_PER_PART = 16  # at least
ROWS_PER_GROUP = 64  # where a work-item takes a whole row
MAX_PARTS = 256  # each part adds up the totals of all those before it
_TYPES = ("f64", "s64")


@implementation("cl:scan:vector_cpu", takes=_TYPES)
def vector_cpu(op: CumulativeSum, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("cpu")
    descs = resolve_layouts(op, attr)
    outer, length, inner = _three_sizes(op, descs)
    is_short = length < CPU_SHORTEST_ROW and op.axis not in op.src.varying  # so that one kernel serves every length
    if inner == 1 and is_short:
        offset = var("row") * var("length") + _position(op, var("step"))
        src, dst = Tensor("src", descs["src"]), Tensor("dst", descs["dst"], writes=True)
        yield Plan(descs, (_item_for_each_row(op, src, dst, (offset, offset), device),))
        return
    if inner == 1:
        kernel = _along(op, CPU_WIDTH, team=1)
    else:
        kernel = _across(op, width=min(CPU_WIDTH, power_of_two_within(inner)))
    rows = outer * ceil_div(inner, kernel.row_lanes)
    parts = min(ceil_div(device.compute_units, rows), length * kernel.row_lanes // CPU_SHORTEST_PART)
    group = min(ROWS_PER_GROUP, device.max_group) if is_short else 1
    yield Plan(descs, _launches(kernel, descs, rows, length, inner, parts, group))


@implementation("cl:scan:tiled_gpu", takes=_TYPES)
def tiled_gpu(op: CumulativeSum, attr: Attr, device: Device) -> Iterator[Plan]:
    device.require_family("gpu")
    descs = resolve_layouts(op, attr)
    outer, length, inner = _three_sizes(op, descs)
    is_along = inner == 1 and length >= GPU_SHORTEST_ROW
    rows = outer * inner
    for group in dict.fromkeys(min(size, device.max_group) for size in (GPU_GROUP, GPU_GROUP // 4)):
        kernel = _along(op, GPU_WIDTH, team=group) if is_along else _across(op, width=1)
        parts_to_fill = ceil_div(GPU_ITEMS_PER_UNIT * device.compute_units, rows * kernel.team)
        parts = min(parts_to_fill, length // (GPU_TILES_PER_PART * kernel.tile))
        yield Plan(descs, _launches(kernel, descs, rows, length, inner, parts, group), f"group{group}")


@implementation("cl:scan:ref", takes=_TYPES, is_generic=True)
def generic(op: CumulativeSum, attr: Attr, device: Device) -> Iterator[Plan]:
    """A work-item for each row, in any layouts."""
    descs = resolve_layouts(op, attr)
    varying = with_varying_dims(op, attr, descs)
    src, dst = Tensor("src", varying["src"]), Tensor("dst", varying["dst"], writes=True)
    if not dst.desc.size:
        yield Plan(descs, ())
        return
    place = unravel(var("row"), [dst.size(dim) for dim in range(dst.desc.ndim) if dim != op.axis] or [1])
    place = [*place[: op.axis], _position(op, var("step")), *place[op.axis : dst.desc.ndim - 1]]
    yield Plan(descs, (_item_for_each_row(op, src, dst, (src.at(place), dst.at(place)), device),))


def _item_for_each_row(
    op: CumulativeSum, src: Tensor, dst: Tensor, offsets: tuple[Index, Index], device: Device
) -> Launch:
    """The launch in which a work-item takes a whole row, one element at a time. `offsets` are those in src and dst."""
    kernel = replace(_kernel(op, *offsets, width=1), dst=dst)
    length = dst.desc.dims[op.axis]
    rows = dst.desc.size // length
    group = min(ROWS_PER_GROUP, device.max_group)
    scalars = {"tasks": rows, "length": length}
    return Launch(kernel.template, kernel, (src, dst), (ceil_div(rows, group),), (group,), scalars, indices=offsets)


def _three_sizes(op: CumulativeSum, descs: Descs) -> tuple[int, int, int]:
    """The elements outside the axis, along it, and inside it. It declines layouts that cannot be seen so."""
    require_elements(op)
    src, dst = descs["src"], descs["dst"]
    for name, desc in descs.items():
        require(desc.is_dense and not desc.is_blocked, f"{name} is {desc}; needs a layout without gaps or blocks")
    require(dst == dst.like(src), f"src is {src} and dst is {dst}; needs one layout for both")
    length = src.dims[op.axis]
    inner = math.prod(src.dims[dim] for dim in src.order[src.order.index(op.axis) + 1 :])
    return src.size // (length * inner), length, inner


def _position(op: CumulativeSum, step: Index) -> Index:
    """The coordinate along the axis at a step."""
    return var("length") - 1 - step if op.reverse else step


def _kernel(op: CumulativeSum, src_offset: Index, dst_offset: Index, width: int) -> ScanKernel:
    float_type = "f64" if "f64" in op.features() else "f32"
    sum_type = op.dst.dtype if op.has_integers else float_type
    return ScanKernel(src_offset, dst_offset, sum_type, op.exclusive, op.reverse, width)


def _along(op: CumulativeSum, width: int, team: int) -> ScanKernel:
    offset = var("row") * var("length") + _position(op, var("step") + lane_steps(width, op.reverse))
    return replace(_kernel(op, offset, offset, width), is_along=True, team=team)


def _across(op: CumulativeSum, width: int) -> ScanKernel:
    """The template's `row` counts vectors of rows, of which `vectors` cover the inner size."""
    row, vectors = var("row"), var("vectors")
    within_inner = var("first_lane") + lanes(width) if width > 1 else row % vectors
    offset = (row // vectors * var("length") + _position(op, var("step"))) * var("inner") + within_inner
    return _kernel(op, offset, offset, width)


def _launches(
    kernel: ScanKernel, descs: Descs, rows: int, length: int, inner: int, parts: int, group: int
) -> tuple[Launch, ...]:
    """The launch that writes dst, after one for the totals if there are several parts. `rows` counts their vectors."""
    part_length = round_up(ceil_div(length, min(max(parts, 1), MAX_PARTS)), kernel.tile)
    parts = ceil_div(length, part_length)
    totals = in_scratch({"totals": [max(1, (parts - 1) * rows * kernel.row_lanes)]}, kernel.sum_type)["totals"]
    src, dst = Tensor("src", descs["src"]), Tensor("dst", descs["dst"], writes=True)

    def launch(own: ScanKernel, tensors: tuple[Tensor, ...], tasks: int) -> Launch:
        scalars = {"rows": rows, "length": length, "part_length": part_length}
        if not kernel.is_along:
            scalars |= {"tasks": tasks, "inner": inner, "vectors": ceil_div(inner, kernel.width)}
        return Launch(own.template, own, tensors, (ceil_div(tasks * kernel.team, group),), (group,), scalars)

    summing = launch(replace(kernel, dst=dst, totals=totals), (src, replace(totals, writes=False), dst), rows * parts)
    if parts == 1:
        return (summing,)
    return launch(replace(kernel, totals=totals), (src, totals), rows * (parts - 1)), summing
