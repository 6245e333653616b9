"""Keeps each launch short, because a system resets a GPU that drives a display if one launch runs for seconds.

A long launch runs as several, each with a slice of its grid. The work is judged by the op's multiply-adds alone.
"""

from __future__ import annotations

import math
from dataclasses import replace

from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.plan import Launch, Plan
from primlib.op import Op
from primlib.primitives.attention import Attention, AttentionOp
from primlib.primitives.conv import ConvOp
from primlib.primitives.matmul import Matmul
from primlib.primitives.pool import Pool

# The multiply-adds that one compute unit does in about a quarter of a second, in a tuned kernel.
TERMS_PER_UNIT = {"nvidia": 2**34, "amd": 2**34, "apple": 2**34}
TERMS_PER_UNIT_ELSEWHERE = 2**31
GENERIC_SLOWDOWN = 64
GROUPS_PER_UNIT = 4  # that a slice keeps at least, since a smaller one would not be quicker
MOST_SLICES = 256


def with_short_launches(plan: Plan, op: Op, device: Device, is_generic: bool) -> Plan:
    """The plan, with its launches marked for as many `slices` as its work calls for."""
    budget = device.compute_units * TERMS_PER_UNIT.get(device.vendor, TERMS_PER_UNIT_ELSEWHERE)
    wanted = min(MOST_SLICES, ceil_div(_terms(op) * (GENERIC_SLOWDOWN if is_generic else 1), budget))
    if wanted <= 1:
        return plan
    launches = []
    for launch in plan.launches:
        that_fill_the_device = math.prod(launch.grid) // (GROUPS_PER_UNIT * device.compute_units)
        launches.append(replace(launch, slices=max(1, min(wanted, that_fill_the_device, max(launch.grid)))))
    return replace(plan, launches=tuple(launches), formulas=None)  # each size is sliced anew


def in_slices(launch: Launch) -> list[Launch]:
    """The launches that together run the grid, cut along its longest dim. They share one source."""
    dim = launch.grid.index(max(launch.grid))
    groups = launch.grid[dim]
    shared = replace(
        launch,
        slices=1,
        sliced_dim=dim,
        wide=launch.index_type == "ulong",
        source_key=(dim, launch.source_key or object()),
    )
    slices = []
    for number in range(launch.slices):
        first, end = (groups * part // launch.slices for part in (number, number + 1))
        grid = (*launch.grid[:dim], end - first, *launch.grid[dim + 1 :])
        slices.append(
            replace(shared, grid=grid, scalars={**launch.scalars, "slice_start": first, "whole_grid": groups})
        )
    return slices


def _terms(op: Op) -> int:
    """About how many multiply-adds an op has. It is 0 for those that only pass over memory a few times."""
    if isinstance(op, Matmul):
        return op.descs["dst"].size * op.src.dims[-1]
    if isinstance(op, ConvOp):
        src, weights, dst = (op.descs[name] for name in op.roles)
        pixels = max(math.prod(image.dims[2:]) for image in (src, dst))
        return src.dims[0] * pixels * weights.size
    if isinstance(op, AttentionOp):
        forward = (op.query.size + op.descs["dst"].size) * op.key.dims[-2]
        return forward if isinstance(op, Attention) else 2 * forward  # in each launch of the gradient
    if isinstance(op, Pool):
        return min(desc.size for desc in op.descs.values()) * op.taps
    return 0
