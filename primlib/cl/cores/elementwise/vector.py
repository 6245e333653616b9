"""Map kernels on vectors, where the tensors run the same way. A small or post-op's operand may be gathered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.elementwise.generic import generic
from primlib.cl.cores.elementwise.part import Describe, Moved, Part
from primlib.cl.cores.elementwise.sweep import ElementSweep, Items, Runs, SweepStep, launch_sweeps
from primlib.cl.cores.threads.affinity import with_affinity
from primlib.cl.cores.threads.threads import LINE_BYTES, exceeds_cache
from primlib.cl.cores.threads.walk import VECTOR_BYTES
from primlib.cl.device import Device
from primlib.cl.index import LANE, Index, lanes
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dtypes import DTYPES
from primlib.op import Op
from primlib.planning.require import require, resolve_layouts
from primlib.runtime.backend import Implementation

WIDTHS = (16, 8, 4, 2, 1)
SHORT_RUN = 8  # elements; below this, gathering an operand costs less than ending a row
SHORT_STREAM = 16 * LINE_BYTES  # bytes; below this, the lines that two rows share undo the gain of streaming


def vector(name: str, describe: Describe) -> Implementation:
    def plans(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        descs, is_gpu = resolve_layouts(op, attr), device.family == "gpu"
        output = descs[op.outputs[0].name]
        require(output.size, f"{op.outputs[0].name} has dims {output.dims}; needs at least one element")
        kernels = describe(op, attr, descs, device)
        streams = len(kernels) == 1 and exceeds_cache((Tensor(*item) for item in descs.items()), device)
        swept = [
            kernel
            if isinstance(kernel, Launch)
            else [_items(part, op) if is_gpu else _runs(part, op, device, streams) for part in kernel]
            for kernel in kernels
        ]
        width = max((sweep.width for kernel in swept if isinstance(kernel, list) for sweep in kernel), default=1)
        layouts = " and ".join(dict.fromkeys(str(descs[name]) for name in op.descs))
        require(width > 1, f"the layouts are {layouts}; needs a run of neighbouring elements that is common to them")
        for group in dict.fromkeys(min(group, device.max_group) for group in ((256, 128, 512) if is_gpu else (1,))):
            launches = (
                kernel if isinstance(kernel, Launch) else launch_sweeps(kernel, device, group) for kernel in swept
            )
            yield Plan(descs, with_affinity(*launches, device=device), f"{width}x{group}")

    return Implementation(f"cl:{name}:vector", plans, ("f64",))


def vector_then_generic(name: str, describe: Describe) -> list[Implementation]:
    return [vector(name, describe), generic(name, describe)]


def _items(part: Part, op: Op) -> ElementSweep:
    """The widest vectors that a GPU can load whole."""
    tensors = _leading(part, op)
    widest = VECTOR_BYTES // max(DTYPES[tensor.desc.dtype].size for tensor in tensors)
    sweeps = (Items(part, width) for width in WIDTHS if width <= widest)
    return next(s for s in sweeps if s.width == 1 or _follows(part, tensors, s.vector, lanes(s.width), LANE))


def _runs(part: Part, op: Op, device: Device, streams: bool) -> ElementSweep:
    """The longest runs, in the vectors that take the fewest steps."""
    sweep = _longest_run(part, part.tensors)
    if not sweep or (sweep.run < SHORT_RUN and not sweep.is_flat):
        sweep = _longest_run(part, _leading(part, op))
    if not sweep:
        return Runs(part, 1, max(1, len(part.domain.digits)))
    widths = [width for width in WIDTHS if width <= 2 * device.lanes]
    width = widths[0] if sweep.is_flat else min(widths, key=lambda width: sum(divmod(sweep.run, width)))
    output = part.epilogue.output
    size = DTYPES[output.desc.dtype].size
    is_dense = not isinstance(output, Moved) and output.desc.is_dense and output.desc.span == output.desc.size
    if streams and is_dense and (sweep.run * size >= SHORT_STREAM or sweep.run * size % LINE_BYTES == 0):
        return Runs(part, widths[0], sweep.inner, streams=not part.epilogue.reads_output)
    return replace(sweep, width=width)


def _longest_run(part: Part, tensors: Sequence[Tensor]) -> Runs | None:
    sweeps = (Runs(part, 1, inner) for inner in range(len(part.domain.digits), 0, -1))
    return next((s for s in sweeps if _follows(part, tensors, s.scalar, s.position, "position")), None)


def _leading(part: Part, op: Op) -> list[Tensor]:
    """The tensors that carry the traffic."""
    full = {name for name, desc in op.descs.items() if desc.size >= part.domain.size}
    return [t for t in part.tensors if t.name in full or t.writes or isinstance(t, Moved)]


def _follows(part: Part, tensors: Sequence[Tensor], step: SweepStep, position: Index, name: str) -> bool:
    """Whether each tensor advances with the position, which is the variable `name`, or is an input that stays put."""
    offsets = [(tensor.at(step.coordinates), tensor.writes) for tensor in tensors]
    return all(name not in step.coordinates[dim].variables for dim in part.uniform) and all(
        name not in (offset - position).variables or not (writes or name in offset.variables)
        for offset, writes in offsets
    )
