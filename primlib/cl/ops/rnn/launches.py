"""The launches for the maps and the matrix products of a `Recurrence`, and their repetition for each pass and step."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.arithmetic import Arithmetic
from primlib.cl.cores.buckets import ANY_LENGTH
from primlib.cl.cores.contraction import Contraction, Operand, VaryingAxis
from primlib.cl.cores.gemm_cpu.blocking import choose_tile
from primlib.cl.cores.gemm_cpu.varying import varying_plans
from primlib.cl.cores.gemm_gpu.variants import fma_core
from primlib.cl.cores.summation import Summation
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index, ceil_div, product, unravel, value_of, var
from primlib.cl.ops.rnn.recurrence import ChannelMap, MatrixProduct, Recurrence
from primlib.cl.ops.rnn.statements import Address
from primlib.cl.plan import Launch, Plan, Tensor, scalars_in

MAX_LAUNCHES = 2**18  # in one plan
GROUP = 256  # work-items
SHARED_ELEMENTS = 2**15  # a CPU's map with fewer runs on one thread
RUN = 64  # terms in one partial sum of the generic product

Multiply = Callable[[MatrixProduct, Device], Sequence[Launch]]
StepLaunches = Callable[[Mapping[str, int]], Iterable[Launch]]  # those of all steps, from the arguments of a pass


class MapLoops(NamedTuple):
    """A map as its kernel runs it: for each of `lines`, the coordinates, and then the channels."""

    map: ChannelMap
    lines: Index | int
    coordinates: dict[str, Index]


class MapKernel(NamedTuple):
    maps: list[MapLoops]
    width: int  # of the vectors with which a CPU's thread goes along a line; 0 for a work-item for each element


def assemble(recurrence: Recurrence, steps: StepLaunches, multiply: Multiply, device: Device, width: int) -> Plan:
    """The plan of a recurrence. `width` is that of `MapKernel`."""
    before = [keyed(launch) for own in recurrence.before_steps for launch in multiply(own, device)]
    after = [keyed(launch) for own in recurrence.after_steps for launch in multiply(own, device)]
    launches = [map_launch(recurrence.first_maps, device, width)]
    for arguments in recurrence.passes():
        launches += [with_arguments(launch, arguments) for launch in before]
        launches += steps(arguments)
        launches += [with_arguments(launch, arguments) for launch in after]
    launches.append(map_launch(recurrence.last_maps, device, width))
    return Plan(recurrence.descs, tuple(launches))


def keyed(launch: Launch) -> Launch:
    """The launch with a `source_key` of its own, so that all its repetitions are rendered once."""
    return replace(launch, indices=(), source_key=object())


def with_arguments(launch: Launch, arguments: Mapping[str, int]) -> Launch:
    """A `keyed` launch, with other values for those of these scalars that it has."""
    return replace(launch, scalars={name: arguments.get(name, value) for name, value in launch.scalars.items()})


def tensors_at(places: Iterable[Address]) -> tuple[Tensor, ...]:
    return tuple({place.tensor.name: place.tensor for place in places}.values())


def scalars_besides(variables: Collection[str], indices: Iterable[Index | int]) -> dict[str, int]:
    """The launch arguments in these indices, but for those that the kernel defines as `variables`."""
    return {name: value for name, value in scalars_in(*indices).items() if name not in variables}


def map_launch(maps: Sequence[ChannelMap], device: Device, width: int) -> Launch:
    """One kernel for maps that do not depend on each other."""
    loops = []
    scalars: dict[str, int] = {}
    for own in maps:
        counts = list(own.loops.values())
        loops.append(MapLoops(own, product(counts), dict(zip(own.loops, unravel(var("line"), counts)))))
        scalars |= scalars_besides(own.loops, [*own.body.indices, *counts])
    elements = max(math.prod(map(value_of, own.loops.values())) * own.channels for own in maps)
    if width:
        group, groups = 1, device.compute_units if elements >= SHARED_ELEMENTS else min(1, elements)
    else:
        group = min(GROUP, device.max_group)
        groups = ceil_div(elements, group)
    tensors = tensors_at(place for own in maps for place in own.body.places)
    kernel = MapKernel(loops, width)
    return Launch("ops/rnn/maps.cl.mako", kernel, tensors, (groups,), (group,), scalars, wide=bool(width))


def on_gemm_core(gemm: MatrixProduct, device: Device) -> Sequence[Launch]:
    """The product on the GEMM core of the device's family. One source serves all sizes that are launch arguments."""
    sizes = {"m": gemm.m, "k": gemm.k}
    varying = [VaryingAxis(axis, 1, ANY_LENGTH.large + 1) for axis, size in sizes.items() if isinstance(size, Index)]
    factors = Operand(*gemm.a), Operand(*gemm.b)
    shape = gemm.gates, value_of(gemm.m), gemm.n, value_of(gemm.k)
    output = Epilogue(gemm.output), gemm.coordinates
    contraction = Contraction(*shape, *factors, *output, varying=tuple(varying), may_split=False)
    if device.family == "gpu":
        _, launches = next(fma_core(device).choices(contraction))
    else:
        tile = choose_tile(device, contraction.for_codegen.m, gemm.n)
        _, launches = next(varying_plans([contraction], tile, device, has_few_rows=contraction.varies("m")))
    return launches


def on_generic_kernel(gemm: MatrixProduct, device: Device) -> Sequence[Launch]:
    """The product with a work-item for each element."""
    batch, n, m = var("item") // gemm.n % gemm.gates, var("item") % gemm.n, var("item") // (gemm.n * gemm.gates)
    k = var("run") * RUN + var("term", RUN)
    a, b = (Operand(*place.substitute(batch=batch, m=m, n=n, k=k)) for place in (gemm.a, gemm.b))
    coordinates = tuple(own.substitute(batch=batch, m=m, n=n) for own in gemm.coordinates)
    walk = Walk(1, gemm.gates * value_of(gemm.m) * gemm.n, coordinates, (), ())
    loops = {"run": ceil_div(value_of(gemm.k), RUN), "term": RUN}
    bound = Bound(k, gemm.k)
    launch = Summation(walk, loops, a, b, Epilogue(gemm.output), Arithmetic(), (bound,)).launch(device)
    return [replace(launch, indices=(a.offset, b.offset, *coordinates, gemm.k))]
