"""The formulas of a map kernel's launch, by which a new size needs no planning."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from primlib.cl.cores.elementwise.sweep import ElementSweep, ThreadSweep, WorkItemRowSweep
from primlib.cl.formulas import NoFormula, launch_formulas, or_none, symbolic_dims, tensor_formulas, whole_parts
from primlib.cl.index import Index, as_index, product
from primlib.cl.plan import Launch, Tensor
from primlib.dims import Size
from primlib.layout import MemoryDesc
from primlib.runtime.plan import LaunchFormulas


@or_none
def sweep_formulas(launches: Sequence[Launch], output: MemoryDesc) -> Iterator[LaunchFormulas]:
    """The formulas of a plan with a single sweep, whose part `follows_dims`. A launch may first clear its claims."""
    *clearing, launch = launches
    if not output.varying or any(own.scalars for own in clearing) or not isinstance(launch.plan, tuple):
        raise NoFormula
    sweep: ElementSweep = launch.plan[0]
    part = sweep.part
    if not part.follows_dims:
        raise NoFormula
    elements = math.prod(symbolic_dims(output))
    scalars: dict[str, Size] = dict(part.scalars)
    if part.domain.varying != {0: None} or part.domain.ndim > 1:  # else it is flattened, and has only `count`
        scalars |= tensor_formulas([Tensor(part.name, part.domain), *part.tensors])
    elif any(tensor.desc.varying and tensor.desc.size != output.size for tensor in part.tensors):
        raise NoFormula
    else:
        scalars[f"size0_of_{part.name}"] = elements

    count = items = elements
    if isinstance(sweep, WorkItemRowSweep):
        count = items = _pieces(sweep, sweep.items_per_row, scalars)
    elif isinstance(sweep, ThreadSweep) and not sweep.is_flat:
        count = _pieces(sweep, sweep.pieces_per_row, scalars)
    else:
        items = whole_parts(elements, sweep.width)
    grid = () if sweep.is_threaded else (whole_parts(items, launch.group[0]),)
    yield from (launch_formulas(own, {}) for own in clearing)
    yield launch_formulas(launch, {**scalars, "count": count}, grid)


def _pieces(sweep: ThreadSweep | WorkItemRowSweep, per_row: Index | int, scalars: dict[str, Size]) -> Size:
    rows = product(sweep.part.loops.sizes[: -sweep.run_levels])
    return as_index(rows * per_row).evaluate(scalars)
