"""Eltwise and reorder with one vector for each work-item, where inputs and output run the same way."""

from __future__ import annotations

from collections.abc import Iterator

from primlib.attr import Attr
from primlib.backend import Implementation
from primlib.cl.device import Device
from primlib.cl.elementwise.generic import Elementwise, Map
from primlib.cl.plan import Plan
from primlib.cl.walk import VECTOR_BYTES
from primlib.dtypes import DTYPES
from primlib.planning import require, require_elements, resolve_layouts


def _plans(op: Elementwise, attr: Attr, device: Device) -> Iterator[Plan]:
    require_elements(op)
    descs, is_gpu = resolve_layouts(op, attr), device.family == "gpu"
    widest = VECTOR_BYTES // max(DTYPES[desc.dtype].size for desc in op.descs.values()) if is_gpu else device.lanes
    maps = (Map.of(op, attr, descs, width) for width in (16, 8, 4, 2) if width <= widest)
    best = next((candidate for candidate in maps if _is_contiguous(op, candidate)), None)
    layouts = " and ".join(str(descs[name]) for name in op.descs)
    require(best, f"the layouts are {layouts}; needs a run of neighbouring elements that is common to them")
    assert best
    for group in dict.fromkeys(min(group, device.max_group) for group in ((256, 128, 512) if is_gpu else (256,))):
        yield Plan(descs, (best.launch(device, group),), f"{best.walk.width}x{group}")


def _is_contiguous(op: Elementwise, candidate: Map) -> bool:
    """Post-ops' operands do not count: they may broadcast or be gathered."""
    walk, tensors = candidate.walk, [tensor for tensor in candidate.epilogue.tensors if tensor.name in op.descs]
    return all(tensor.at(walk.coordinates).is_contiguous(walk.width) for tensor in tensors)


eltwise_vector = Implementation("cl:eltwise:vector", _plans)
reorder_vector = Implementation("cl:reorder:vector", _plans)
