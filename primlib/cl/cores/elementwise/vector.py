"""Plans the map kernels that work on vectors, for layouts in which the large tensors run the same way.

A small operand, or that of a post-op, may run another way. Its lanes are then gathered one by one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.elementwise.generic import generic
from primlib.cl.cores.elementwise.part import Describe, Part, RemappedTensor, is_gapless
from primlib.cl.cores.elementwise.resizing import sweep_formulas
from primlib.cl.cores.elementwise.sweep import (
    ElementSweep,
    SweepStep,
    ThreadSweep,
    WorkItemRowSweep,
    WorkItemSweep,
    launch_sweeps,
)
from primlib.cl.cores.threads.affinity import with_affinity
from primlib.cl.cores.threads.loops import is_always_empty, is_broadcast
from primlib.cl.cores.threads.threads import LINE_BYTES, exceeds_cache
from primlib.cl.cores.threads.walk import VECTOR_BYTES
from primlib.cl.device import Device
from primlib.cl.index import LANE, Index, common_factor, lanes, value_of
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.dims import Dim
from primlib.dtypes import DTYPES
from primlib.op import Op
from primlib.planning.implementation import Implementation
from primlib.planning.require import require, resolve_layouts, with_varying_dims

WIDTHS = (16, 8, 4, 2, 1)
GPU_GROUPS = (256, 128, 512)  # the work-group sizes to offer, the best first
VARYING_RUN_WIDTH = 8  # for a run of unknown length; wider vectors would leave long tails
SHORT_RUN = 8  # elements; below this, gathering an operand costs less than ending a row
SHORT_STREAM = 16 * LINE_BYTES  # bytes; below this, the lines that two rows share undo the gain of streaming


def vector_then_generic(name: str, describe: Describe) -> list[Implementation]:
    """The implementations of a primitive that is built on this core, in the order of dispatch."""
    return [vector(name, describe), generic(name, describe)]


def vector(name: str, describe: Describe) -> Implementation:
    """The implementation `cl:<name>:vector` of the primitive that `describe` describes."""

    def plans(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        descs = with_varying_dims(op, attr, resolve_layouts(op, attr))
        output = op.outputs[0].name
        require(
            not is_always_empty(descs[output]), f"{output} has dims {descs[output].dims}; needs at least one element"
        )

        described = describe(op, attr, descs, device)
        arguments = [Tensor(argument, desc) for argument, desc in descs.items()]
        is_large = exceeds_cache(arguments, device)
        kernels: list[Launch | list[ElementSweep]] = []
        width = 1
        for kernel in described:
            if isinstance(kernel, Launch):
                kernels.append(kernel)
                continue
            may_stream = is_large and (len(described) == 1 or all(part.is_fill for part in kernel))
            sweeps = [_best_sweep(part, op, device, may_stream) for part in kernel]
            kernels.append(sweeps)
            width = max(width, *(sweep.width for sweep in sweeps))
        layouts = " and ".join(dict.fromkeys(str(descs[argument]) for argument in op.descs))
        reason = f"the layouts are {layouts}; needs neighbours in the output to read neighbours in memory"
        # A CPU takes a single number too, because the generic kernel could not join a shared launch.
        is_number = descs[output].size == 1 and device.family == "cpu"
        require(width > 1 or is_number or not descs[output].size, reason)

        for group in _group_sizes(device):
            launches = [own if isinstance(own, Launch) else launch_sweeps(own, device, group) for own in kernels]
            planned = tuple(launches) if _is_over_long_signal(op) else with_affinity(*launches, device=device)
            yield Plan(descs, planned, f"{width}x{group}", formulas=sweep_formulas(planned, descs[output]))

    return Implementation(f"cl:{name}:vector", plans, ("f64", "s64"))


def _group_sizes(device: Device) -> list[int]:
    if device.family == "cpu":
        return [1]
    return list(dict.fromkeys(min(group, device.max_group) for group in GPU_GROUPS))


def _best_sweep(part: Part, op: Op, device: Device, may_stream: bool) -> ElementSweep:
    return _gpu_sweep(part, op) if device.family == "gpu" else _filling(_cpu_sweep(part, op, device, may_stream))


def _filling(sweep: ElementSweep) -> ElementSweep:
    """The sweep that also writes the zeros of its output's padding, if each of its vectors is one block."""
    output = sweep.part.output
    desc = output.desc
    is_own_domain = desc == sweep.part.domain and not isinstance(output, RemappedTensor) and not desc.varying
    if not is_own_domain or desc.padded_dims == desc.dims or [size for _, size in desc.blocks] != [sweep.width]:
        return sweep
    if not output.at(sweep.vector.coordinates).is_contiguous(sweep.width):
        return sweep
    epilogue = replace(sweep.part.epilogue, output=replace(output, fills_padding=True))
    return replace(sweep, part=replace(sweep.part, epilogue=epilogue))


def _gpu_sweep(part: Part, op: Op) -> ElementSweep:
    """The sweep with the widest vectors that a GPU can load whole."""
    tensors = _large_tensors(part, op)
    widest = VECTOR_BYTES // max(DTYPES[tensor.desc.dtype].size for tensor in tensors)
    widths = [width for width in WIDTHS if 1 < width <= widest]
    sweeps: list[ElementSweep] = [WorkItemSweep(part, width) for width in widths]
    varying_levels = [number for number, size in enumerate(part.loops.sizes) if isinstance(size, Index)]
    if varying_levels and varying_levels[-1] > 0:
        run_levels = len(part.loops.sizes) - varying_levels[-1]
        sweeps.insert(1, WorkItemRowSweep(part, widths[0], run_levels))
    for sweep in sweeps:
        if _advance_together(part, tensors, sweep.vector, lanes(sweep.width), LANE):
            return sweep
    return WorkItemSweep(part, 1)


def _cpu_sweep(part: Part, op: Op, device: Device, may_stream: bool) -> ElementSweep:
    """The sweep with the longest runs, in the vectors that take the fewest steps."""
    sweep = _longest_run(part, part.tensors)
    if not sweep or _is_short(sweep):
        sweep = _longest_run(part, _large_tensors(part, op))
    if not sweep:
        return ThreadSweep(part, 1, run_levels=max(1, len(part.loops.levels)))

    widths = [width for width in WIDTHS if width <= 2 * device.lanes]
    if sweep.is_flat and part.follows_dims and _is_over_long_signal(op) and is_gapless(part.output.desc):
        streams_from = device.cache // sum(DTYPES[desc.dtype].size for desc in op.descs.values() if desc.varying)
        return replace(sweep, width=widths[0], streams=not part.epilogue.reads_output, streams_from=streams_from)
    if may_stream and _can_stream(replace(sweep, width=widths[0])):
        return replace(sweep, width=widths[0], streams=not part.epilogue.reads_output)
    if sweep.is_flat:
        return replace(sweep, width=widths[0])
    run = sweep.run
    if isinstance(run, Index):
        fits = (width for width in widths if width <= VARYING_RUN_WIDTH or common_factor(run) % width == 0)
        return replace(sweep, width=next(fits))
    return replace(sweep, width=min(widths, key=lambda width: run // width + run % width))


def _is_over_long_signal(op: Op) -> bool:
    """Whether the output is a signal with its channels last, whose length is a multiple of a Dim, as in a vocoder.

    Ordinary lengths of such a signal lie on both sides of the caches' sizes, and one kernel should serve them all. So
    it decides whether to stream when it runs, and it has no affinity.
    """
    output = op.descs[op.outputs[0].name]
    length = output.varying.get(2)
    return output.order == (0, 2, 1) and len(output.varying) == 1 and length is not None and not isinstance(length, Dim)


def _is_short(sweep: ThreadSweep) -> bool:
    return not sweep.is_flat and isinstance(sweep.run, int) and sweep.run < SHORT_RUN


def _longest_run(part: Part, tensors: Sequence[Tensor]) -> ThreadSweep | None:
    """The sweep whose run takes in the most levels of the layout, such that the tensors advance together along it."""
    for run_levels in range(len(part.loops.levels), 0, -1):
        sweep = ThreadSweep(part, 1, run_levels)
        if _advance_together(part, tensors, sweep.scalar, sweep.position, "position"):
            return sweep
    return None


def _can_stream(sweep: ThreadSweep) -> bool:
    """Whether the sweep fills nearly all of its output's cache lines with whole vectors."""
    output = sweep.part.output
    if isinstance(output, RemappedTensor) or not is_gapless(output.desc):
        return False
    if output.desc.varying and not output.at(sweep.vector.coordinates).at(0).is_multiple_of(sweep.width):
        return False
    run_bytes = value_of(sweep.run) * DTYPES[output.desc.dtype].size
    return run_bytes >= SHORT_STREAM or run_bytes % LINE_BYTES == 0


def _large_tensors(part: Part, op: Op) -> list[Tensor]:
    """The tensors that carry most of the traffic: not broadcast inputs, attributes' operands, or `may_gather`."""
    long_dims = [dim for dim in range(part.domain.ndim) if not is_broadcast(part.domain, dim)]

    def is_large(tensor: Tensor) -> bool:
        if tensor.name in part.may_gather:
            return False
        if tensor.writes or isinstance(tensor, RemappedTensor):
            return True
        return tensor.name in op.descs and not any(is_broadcast(tensor.desc, dim) for dim in long_dims)

    return list(filter(is_large, part.tensors))


def _advance_together(part: Part, tensors: Sequence[Tensor], step: SweepStep, counter: Index, name: str) -> bool:
    """Whether each tensor's offset grows by 1 with `counter`, which is the variable `name`. An input may stay put."""
    if any(name in step.coordinates[dim].variables for dim in part.uniform_dims):
        return False
    for tensor in tensors:
        offset = tensor.at(step.coordinates)
        advances = name not in (offset - counter).variables
        stays_put = name not in offset.variables and not tensor.writes
        if not (advances or stays_put):
            return False
    return True
