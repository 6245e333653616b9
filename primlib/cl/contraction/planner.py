"""From contractions to plans, on either variant of the core."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from primlib.attr import Attr
from primlib.cl.contraction.fma import FmaKernel
from primlib.cl.contraction.kernel import TileKernel
from primlib.cl.contraction.mma import MmaKernel
from primlib.cl.contraction.problem import BATCH, Contraction, M, N
from primlib.cl.contraction.schedule import Schedule, rank
from primlib.cl.contraction.tiles import FMA_CLASSES, MMA_CLASS, DeviceClass, Tile
from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Index, var
from primlib.cl.plan import Launch, Plan, Tensor
from primlib.cl.walk import Walk
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning import require

REGISTER_FILE = 65536  # of each of NVIDIA's compute units


@dataclass(frozen=True)
class Core:
    """A variant of the core, on a device that can run it."""

    device: Device
    table: DeviceClass
    kernel: Callable[[Contraction, Tile], TileKernel]

    def choices(self, problem: Contraction) -> Iterator[tuple[str, tuple[Launch, ...]]]:
        """A label and the launches for each way to compute `problem`, best first."""
        problem, device = problem.oriented(), self.device
        kernels = [self.kernel(problem, tile) for tile in self.table.tiles if tile.threads <= device.max_group]
        found = False
        for schedule in rank(kernels, device, self.table.rate) if kernels else ():
            if device.has_local_memory(schedule.kernel.local_bytes):
                found = True
                yield str(schedule), _launches(schedule, device)
        limits = f"{device.max_group} work-items and {device.local_memory} bytes of local memory"
        require(found, f"the device allows {limits}; no tile fits")


def fma_core(device: Device) -> Core:
    return Core(device, FMA_CLASSES[device.vendor], partial(FmaKernel, zigzag=device.vendor == "nvidia"))


def mma_core(device: Device, attr: Attr, **factors: MemoryDesc) -> Core:
    """Declines unless the device's matrix units take both factors. A CPU emulates them, so that tests reach this."""
    types = {desc.dtype for desc in factors.values()}
    named = " and ".join(f"{name} is {desc.dtype}" for name, desc in factors.items())
    require(len(types) == 1, f"{named}; needs one type")
    require(types != {"f32"} or attr.fpmath != "strict", f"{named}, and fpmath is strict; needs f16, bf16 or tf32")
    native = device.compute_capability >= 80
    require(native or device.is_cpu, f"the device is {device.name}; needs NVIDIA's compute capability 8.0 or later")
    kind = types.pop().replace("f32", "tf32")
    require(not (fault := device.fault(f"mma:{kind}")), fault)
    return Core(device, MMA_CLASS, partial(MmaKernel, kind=kind, native=native))


def plans(descs: Descs, parts: Sequence[tuple[Core, Contraction]], before: tuple[Launch, ...] = ()) -> Iterator[Plan]:
    """Plan i runs `before`, and then each contraction's i-th choice. They take turns with the scratch."""
    for choices in zip(*(core.choices(problem) for core, problem in parts)):
        yield Plan(descs, (*before, *(launch for _, launches in choices for launch in launches)), choices[0][0])


@dataclass(frozen=True)
class Combine:
    splits: int
    width: int
    offset: Index
    epilogue: Epilogue
    coordinates: tuple[Index, ...]


def _launches(schedule: Schedule, device: Device) -> tuple[Launch, ...]:
    kernel, problem = schedule.kernel, schedule.kernel.problem
    if schedule.splits == 1:
        return (_product(schedule, kernel, device),)
    sums = Tensor("partial", MemoryDesc((problem.batches, problem.m, schedule.splits, problem.n)), scratch=0)
    into_scratch = replace(
        problem, epilogue=Epilogue(replace(sums, writes=True)), coordinates=(BATCH, M, var("split"), N)
    )
    outputs = MemoryDesc((problem.batches, problem.m, problem.n))
    walk = Walk.over(outputs, 4 if problem.n % 4 == 0 and outputs.size >= 1024 * device.compute_units else 1)
    batch, m, n = walk.coordinates
    coordinates = tuple(coordinate.substitute(batch=batch, m=m, n=n) for coordinate in problem.coordinates)
    combine = Combine(schedule.splits, walk.width, sums.at([batch, m, var("split"), n]), problem.epilogue, coordinates)
    return (
        _product(schedule, replace(kernel, problem=into_scratch), device),
        walk.launch("contraction/combine.cl.mako", combine, (sums, *problem.epilogue.tensors), device),
    )


def _product(schedule: Schedule, kernel: TileKernel, device: Device) -> Launch:
    problem, tile = kernel.problem, kernel.tile
    scalars = {
        "m_size": problem.m,
        "n_size": problem.n,
        "k_size": problem.k,
        "tiles_m": schedule.tiles[0],
        "tiles_n": schedule.tiles[1],
        "steps": schedule.steps,
        "splits": schedule.splits,
        "split_steps": schedule.split_steps,
    }
    registers = min(255, REGISTER_FILE // (tile.threads * tile.resident) // 8 * 8)
    options = f"-cl-nv-maxrregcount={registers}" if device.compute_capability else ""
    tensors = (*problem.inputs, *problem.epilogue.tensors)
    grid, ordered = (schedule.groups,), tuple(tensor.name for tensor in (*problem.inputs, problem.epilogue.output))
    return Launch(kernel.template, kernel, tensors, grid, (tile.threads,), scalars, options=options, ordered=ordered)
