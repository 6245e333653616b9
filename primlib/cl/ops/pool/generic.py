"""Pooling for any valid problem: one work-item for each element of the output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, var
from primlib.cl.plan import Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.planning.require import resolve_layouts
from primlib.primitives.pool import Pool, PoolBackward, PoolForward
from primlib.runtime.backend import implementation


@dataclass(frozen=True)
class PoolPlan:
    op: Pool
    walk: Walk
    epilogue: Epilogue
    loops: Mapping[str, int]
    bounds: tuple[Bound, ...]  # where a step of the loops links an input to a window
    source: tuple[Index, ...]  # the coordinates that a step reads
    window: tuple[Index, ...]  # those of its window
    tap: Index

    @property
    def lowest(self) -> float:
        """The maximum of an empty window."""
        return DTYPES[self.epilogue.output.desc.dtype].lowest


@implementation("cl:pool:ref")
def pool_forward_ref(op: PoolForward, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = resolve_layouts(op, attr)
    walk, epilogue = Walk.over(descs["dst"]), Epilogue.of(descs, attr)
    loops = {f"k{i}": axis.kernel for i, axis in enumerate(op.axes)}
    taps = [var(name, count) for name, count in loops.items()]
    inputs = [axis.source(output, tap) for axis, output, tap in zip(op.axes, walk.coordinates[2:], taps)]
    bounds = tuple(Bound(position, axis.input) for axis, position in zip(op.axes, inputs) if axis.is_padded)
    source = (*walk.coordinates[:2], *inputs)
    plan = PoolPlan(op, walk, epilogue, loops, bounds, source, walk.coordinates, tap_number(op, taps))
    workspace = [Tensor("workspace", descs["workspace"], writes=True)] if op.workspace else []
    tensors = (Tensor("src", descs["src"]), *workspace, *epilogue.tensors)
    template = "ops/pool/maximum.cl.mako" if op.algorithm == "max" else "ops/pool/average.cl.mako"
    yield Plan(descs, (walk.launch(template, plan, tensors, device),))


@implementation("cl:pool:ref")
def pool_backward_ref(op: PoolBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    """Each input gathers from the windows that hold it, counting back from the last one that starts at or before it."""
    descs = resolve_layouts(op, attr)
    walk, epilogue = Walk.over(descs["diff_src"]), Epilogue.of(descs, attr, "diff_src")
    loops, outputs, taps, bounds = {}, [], [], []
    for i, (axis, position) in enumerate(zip(op.axes, walk.coordinates[2:])):
        loops[f"back{i}"] = count = min(axis.output, ceil_div(axis.extent, axis.stride))
        back = var(f"back{i}", count)
        output = back if count == axis.output else (position + axis.before) // axis.stride - back
        reach = position - axis.source(output, 0)
        outputs.append(output)
        taps.append(reach // axis.dilation)
        bounds += [Bound(output, axis.output), Bound(reach, axis.extent), Bound(reach % axis.dilation, 1)]
    window = (*walk.coordinates[:2], *outputs)
    plan = PoolPlan(op, walk, epilogue, loops, tuple(bounds), window, window, tap_number(op, taps))
    inputs = [Tensor(name, desc) for name, desc in descs.items() if name != "diff_src"]
    yield Plan(descs, (walk.launch("ops/pool/backward.cl.mako", plan, (*inputs, epilogue.output), device),))


def tap_number(op: Pool, taps: Sequence[Index | int]) -> Index:
    """What the workspace holds for a tap."""
    number = Index()
    for axis, tap in zip(op.axes, taps):
        number = number * axis.kernel + tap
    return number
