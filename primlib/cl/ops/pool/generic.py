"""Pooling for any valid problem: one work-item for each element of the output."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import VALUE, Epilogue
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, var
from primlib.cl.plan import Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.planning.implementation import implementation
from primlib.planning.require import resolve_layouts
from primlib.primitives.pool import Pool, PoolBackward, PoolForward
from primlib.primitives.window import Axis


class PaddedWindow(NamedTuple):
    """Where a window and the image lie along one axis, counted from the start of the padding."""

    axis: Axis
    start: Index
    image_start: int
    image_end: int


@dataclass(frozen=True)
class GenericPool:
    """The plan of the three generic templates. Each iteration of its loops connects one input with one window."""

    op: Pool
    walk: Walk
    epilogue: Epilogue
    workspace: Tensor | None
    loops: Mapping[str, int]  # the variable and the count of each loop
    bounds: tuple[Bound, ...]  # within which an iteration's input and window exist, and are connected
    input: tuple[Index, ...]  # the coordinates in src or diff_src
    window: tuple[Index, ...]  # the coordinates in dst or diff_dst
    tap: Index  # the number of the tap that connects them

    @property
    def padded_windows(self) -> list[PaddedWindow]:
        return [
            PaddedWindow(axis, output * axis.stride, axis.before, axis.before + axis.input)
            for axis, output in zip(self.op.axes, self.window[2:])
        ]

    @property
    def empty_maximum(self) -> float:
        """The maximum of a window that holds only padding."""
        return DTYPES[self.epilogue.output.desc.dtype].lowest

    @property
    def compares_integers(self) -> bool:
        """Whether a maximum is taken in integers, because a float cannot hold every s32."""
        return self.op.descs["src"].dtype == "s32"

    @property
    def stores_integers(self) -> bool:
        """Whether that integer reaches dst as it is."""
        return self.compares_integers and self.epilogue.output.desc.dtype == "s32" and self.epilogue.formula is VALUE


@implementation("cl:pool:ref", is_generic=True)
def pool_forward_ref(op: PoolForward, attr: Attr, device: Device) -> Iterator[Plan]:
    descs = resolve_layouts(op, attr)
    walk = Walk.over(descs["dst"])
    window = walk.coordinates
    loops = {f"tap{number}": axis.kernel for number, axis in enumerate(op.axes)}
    taps = [var(name, count) for name, count in loops.items()]
    positions = [axis.source(output, tap) for axis, output, tap in zip(op.axes, window[2:], taps)]
    bounds = tuple(Bound(position, axis.input) for axis, position in zip(op.axes, positions) if axis.is_padded)

    epilogue = Epilogue.of(descs, attr)
    workspace = Tensor("workspace", descs["workspace"], writes=True) if op.workspace else None
    tap = tap_number(op, taps)
    plan = GenericPool(op, walk, epilogue, workspace, loops, bounds, (*window[:2], *positions), window, tap)
    tensors = [Tensor("src", descs["src"])]
    if workspace:
        tensors.append(workspace)
    template = "ops/pool/maximum.cl.mako" if op.algorithm == "max" else "ops/pool/average.cl.mako"
    yield Plan(descs, (walk.launch(template, plan, (*tensors, *epilogue.tensors), device),))


@implementation("cl:pool:ref", is_generic=True)
def pool_backward_ref(op: PoolBackward, attr: Attr, device: Device) -> Iterator[Plan]:
    """Each input gathers from the windows that hold it, counting back from the last one that starts at or before it."""
    descs = resolve_layouts(op, attr)
    walk = Walk.over(descs["diff_src"])
    loops = {}
    outputs = []
    taps = []
    bounds: list[Bound] = []
    for number, (axis, position) in enumerate(zip(op.axes, walk.coordinates[2:])):
        candidates = min(axis.output, ceil_div(axis.extent, axis.stride))
        loops[f"candidate{number}"] = candidates
        candidate = var(f"candidate{number}", candidates)
        last_output = (position + axis.before) // axis.stride
        output = candidate if candidates == axis.output else last_output - candidate
        within_window = position - axis.source(output, 0)
        is_on_a_tap = Bound(within_window % axis.dilation, 1)
        outputs.append(output)
        taps.append(within_window // axis.dilation)
        bounds += [Bound(output, axis.output), Bound(within_window, axis.extent), is_on_a_tap]

    epilogue = Epilogue.of(descs, attr, "diff_src")
    inputs = {name: Tensor(name, desc) for name, desc in descs.items() if name != "diff_src"}
    window = (*walk.coordinates[:2], *outputs)
    tap = tap_number(op, taps)
    plan = GenericPool(op, walk, epilogue, inputs.get("workspace"), loops, tuple(bounds), walk.coordinates, window, tap)
    yield Plan(descs, (walk.launch("ops/pool/backward.cl.mako", plan, (*inputs.values(), epilogue.output), device),))


def tap_number(op: Pool, steps: Sequence[Index | int]) -> Index:
    """The row-major number of a place in the window, which is what the workspace holds."""
    number = Index()
    for axis, step in zip(op.axes, steps):
        number = number * axis.kernel + step
    return number
