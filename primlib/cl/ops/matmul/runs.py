"""Runs: dims that follow one another in memory, so that a kernel finds an element without dividing.

In a row-major (batch, length, 384), the row (b, l) has the offset of (0, b * length + l). The two dims are one run,
and a row's number serves as the coordinate of `length`.
"""

from __future__ import annotations

from collections.abc import Sequence

from primlib.cl.cores.threads.loops import are_one_run, is_broadcast
from primlib.cl.index import Index, product, unravel
from primlib.cl.plan import Tensor
from primlib.layout import MemoryDesc


def find_runs(dims: Sequence[int], tensors: Sequence[Tensor], dst: MemoryDesc) -> list[list[int]]:
    """The dims in groups that follow one another in all the tensors. Fixed sizes fold away, and need no groups."""
    if not dst.varying:
        return [[dim] for dim in dims]
    runs: list[list[int]] = []
    for dim in dims:
        if is_broadcast(dst, dim):
            continue
        if runs and all(are_one_run(tensor, dst, runs[-1][-1], dim) for tensor in tensors):
            runs[-1].append(dim)
        else:
            runs.append([dim])
    return runs


def coordinates_in(number: Index, runs: Sequence[Sequence[int]], dst: MemoryDesc) -> dict[int, Index]:
    """The coordinates that a number stands for. The last dim of each run takes the coordinate of all of it."""
    output = Tensor("dst", dst)
    sizes = [product(output.size(dim) for dim in run) for run in runs]
    return {run[-1]: place for run, place in zip(runs, unravel(number, sizes))}
