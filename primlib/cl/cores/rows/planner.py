"""The three implementations that the rows core makes of a primitive's description."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from primlib.attr import Attr
from primlib.cl.cores.rows.launches import plan_launches
from primlib.cl.cores.rows.layout import RowLayout
from primlib.cl.cores.rows.problem import RowProblem
from primlib.cl.cores.rows.resizing import row_formulas
from primlib.cl.cores.rows.strips import StripPlanner
from primlib.cl.cores.rows.teams import TeamPlanner
from primlib.cl.cores.rows.whole_blocks import fitted_to_blocks
from primlib.cl.cores.sub_group import checked_sub_group
from primlib.cl.cores.threads.affinity import with_affinity
from primlib.cl.device import Device
from primlib.cl.plan import Plan
from primlib.op import Descs, Op
from primlib.planning.implementation import Implementation
from primlib.planning.require import require_elements, resolve_layouts

Describe = Callable[[Any, Attr, Descs], Sequence[RowProblem]]  # states an op as row problems, which run in order

GPU_GROUPS = (256, 128, 512)  # the sizes of work-group that tuning tries; the first is the default
GENERIC_GROUP = 64


def implementations(name: str, describe: Describe) -> list[Implementation]:
    """`cl:<name>:teams_gpu`, `cl:<name>:strips_cpu` and the generic `cl:<name>:ref`."""

    def teams_gpu(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        device.require_family("gpu")
        require_elements(op)
        descs = resolve_layouts(op, attr)
        problems = describe(op, attr, descs)
        layout_of = partial(RowLayout.strided, varying_dims=_varying_dims(op))
        groups = list(dict.fromkeys(min(group, device.max_group) for group in GPU_GROUPS))
        sub_group = checked_sub_group(device)
        planners = {f"group{group}": TeamPlanner(device, group, True, sub_group, keeps_rows=True) for group in groups}
        planners[f"group{groups[0]}/plain"] = TeamPlanner(device, groups[0], cooperates=True)
        for label, planner in planners.items():
            launches = plan_launches(problems, layout_of, planner)
            yield Plan(descs, tuple(launches), label, formulas=row_formulas(op, problems, launches))

    def strips_cpu(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        device.require_family("cpu")
        require_elements(op)
        descs = resolve_layouts(op, attr)
        planner = StripPlanner(device, has_fixed_sizes=not op.has_varying_dims)
        layout_of = partial(RowLayout.strided, varying_dims=_varying_dims(op))
        problems = describe(op, attr, descs)
        if planner.has_fixed_sizes:
            problems = [fitted_to_blocks(problem) for problem in problems]
        launches = plan_launches(problems, layout_of, planner)
        if planner.has_fixed_sizes:
            yield Plan(descs, with_affinity(*launches, device=device))
        else:
            yield Plan(descs, tuple(launches), formulas=row_formulas(op, problems, launches))

    def generic(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        descs = resolve_layouts(op, attr)
        planner = TeamPlanner(device, GENERIC_GROUP, cooperates=False)
        layout_of = partial(RowLayout.generic, varying_dims=_varying_dims(op))
        yield Plan(descs, tuple(plan_launches(describe(op, attr, descs), layout_of, planner)))

    return [
        Implementation(f"cl:{name}:teams_gpu", teams_gpu, takes=("f64",)),
        Implementation(f"cl:{name}:strips_cpu", strips_cpu, takes=("f64",)),
        Implementation(f"cl:{name}:ref", generic, takes=("f64",), is_generic=True),
    ]


def _varying_dims(op: Op) -> list[int]:
    """The varying dims of the op's first tensor, which is the one that rows divide."""
    first = next(iter(op.descs.values()))
    return list(first.varying)
