"""From contractions to plans, on either variant of the core."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.contraction import BATCH, Contraction, M, N
from primlib.cl.cores.gemm_gpu.fma import FmaKernel
from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.matrix_unit import MatrixUnit
from primlib.cl.cores.gemm_gpu.mma import MmaKernel
from primlib.cl.cores.gemm_gpu.schedule import GemmSchedule, rank
from primlib.cl.cores.gemm_gpu.tiles import FMA_CLASSES, MMA_CLASS, DeviceClass, GpuTile
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Index, argument, lanes, unravel, var
from primlib.cl.plan import Launch, Plan, Tensor, scalars_in
from primlib.dims import Dim
from primlib.dtypes import DTYPES, FLOATS, INT4
from primlib.layout import MemoryDesc
from primlib.op import Descs
from primlib.planning.require import require

FACTOR_TYPES = (*FLOATS, "s8", "u8", *INT4)
REGISTER_FILE = 65536  # of each of NVIDIA's compute units


@dataclass(frozen=True)
class Core:
    """A variant of the core, on a device that can run it."""

    device: Device
    table: DeviceClass
    kernel: Callable[[Contraction, GpuTile], TileKernel]

    def choices(self, problem: Contraction) -> Iterator[tuple[str, tuple[Launch, ...]]]:
        """A label and the launches for each way to compute `problem`, best first."""
        problem, device = problem.oriented(), self.device
        if problem.arithmetic.is_integer:
            _require_room(problem)
        kernels = [
            self.kernel(problem.for_codegen, tile) for tile in self.table.tiles if tile.threads <= device.max_group
        ]
        found = False
        for schedule in rank(kernels, device, self.table.rate) if kernels else ():
            if device.has_local_memory(schedule.kernel.local_bytes):
                found = True
                yield str(schedule), _launches(schedule, problem, device)
        limits = f"{device.max_group} work-items and {device.local_memory} bytes of local memory"
        require(found, f"the device allows {limits}; no tile fits")


def fma_core(device: Device) -> Core:
    return Core(device, FMA_CLASSES[device.vendor], partial(FmaKernel, zigzag=device.vendor == "nvidia"))


def mma_core(device: Device, attr: Attr, **factors: MemoryDesc) -> Core:
    """Declines unless the device's matrix units take both factors. A CPU emulates them, so that tests reach this."""
    types = [desc.dtype for desc in factors.values()]
    named = " and ".join(f"{name} is {desc.dtype}" for name, desc in factors.items())
    if not set(types) <= {"s8", "u8"}:
        require(types[0] == types[1], f"{named}; needs one type")
        require(types[0] in ("f16", "bf16", "f32"), f"{named}; needs f16, bf16, tf32 or 8-bit integers")
    if types[0] == "f32":
        require(attr.fpmath != "strict", f"{named}, and fpmath is strict; needs f16, bf16 or tf32")
        types = ["tf32", "tf32"]
    return Core(device, MMA_CLASS, partial(MmaKernel.of, unit=MatrixUnit.of(device, *types)))


def plans(descs: Descs, parts: Sequence[tuple[Core, Contraction]], before: tuple[Launch, ...] = ()) -> Iterator[Plan]:
    """Plan i runs `before`, and then each contraction's i-th choice. They take turns with the scratch."""
    for choices in zip(*(core.choices(problem) for core, problem in parts)):
        yield Plan(descs, (*before, *(launch for _, launches in choices for launch in launches)), choices[0][0])


@dataclass(frozen=True)
class Combine:
    problem: Contraction
    splits: int
    width: int
    offset: Index
    coordinates: tuple[Index, ...]


def _require_room(problem: Contraction) -> None:
    """Decline integer sums that could overflow. A zero point is taken to lie in the range of its tensor's type."""
    largest = 1.0
    for operand in (problem.a, problem.b):
        assert operand.tensor
        dtype = DTYPES[operand.tensor.desc.dtype]
        largest *= dtype.highest - dtype.lowest if operand.zero_points else max(dtype.highest, -dtype.lowest)
    limit = int(DTYPES["s32"].highest // largest)
    require(problem.k <= limit, f"a sum has {problem.k} terms; needs at most {limit} to fit s32")


def _launches(chosen: GemmSchedule, problem: Contraction, device: Device) -> tuple[Launch, ...]:
    """`chosen` is for the problem's model, which gives the sources. The problem itself gives the sizes."""
    kernel, model, splits = chosen.kernel, chosen.kernel.problem, chosen.splits
    schedule = GemmSchedule(replace(kernel, problem=problem), splits)
    if splits == 1:
        return (_product(schedule, kernel, device),)
    is_wide = model.n % 4 == 0 and model.batches * model.m * model.n >= 1024 * device.compute_units
    sums, walk = _partial_sums(problem, splits, 4 if is_wide else 1)
    into_scratch = replace(
        model, epilogue=Epilogue(replace(sums, writes=True)), coordinates=(BATCH, M, var("split"), N)
    )
    batch, m, n = walk.coordinates
    coordinates = tuple(coordinate.substitute(batch=batch, m=m, n=n) for coordinate in problem.coordinates)
    offset = sums.at([batch, m, var("split"), n])
    combine, tensors = Combine(problem, splits, walk.width, offset, coordinates), (sums, *problem.epilogue.tensors)
    return (
        _product(schedule, replace(kernel, problem=into_scratch), device),
        walk.launch("cores/gemm_gpu/split_k.cl.mako", combine, tensors, device, scalars_in(offset, *coordinates)),
    )


def _partial_sums(problem: Contraction, splits: int, width: int) -> tuple[Tensor, Walk]:
    """The scratch (batch, m, split, n), and a walk over (batch, m, n)."""
    batches, m, n = problem.batches, problem.m, problem.n
    desc = MemoryDesc((batches, m, splits, n), "s32" if problem.arithmetic.is_integer else "f32")
    if not problem.varying:
        return Tensor("partial", desc, scratch=0), Walk.over(MemoryDesc((batches, m, n)), width)
    rows, vectors = argument("rows", m), argument("vectors", n // width)
    batch, row, vector = unravel(var("item"), [batches, rows, vectors])
    walk = Walk(width, batches * m * n // width, (batch, row, vector * width + lanes(width)), (), ())
    varying = {0: None, 1: None, 2: None, 3: Dim("n", multiple_of=width)}
    return Tensor("partial", desc.with_varying(varying), scratch=0), walk


def _product(schedule: GemmSchedule, kernel: TileKernel, device: Device) -> Launch:
    problem, sizes, tile = kernel.problem, schedule.kernel.problem, kernel.tile
    numbers = {
        "m_size": sizes.m,
        "n_size": sizes.n,
        "k_size": sizes.k,
        "tiles_m": schedule.tiles[0],
        "tiles_n": schedule.tiles[1],
        "steps": schedule.steps,
        "splits": schedule.splits,
        "split_steps": schedule.split_steps,
        **scalars_in(*problem.indices),
    }
    registers = min(255, REGISTER_FILE // (tile.threads * tile.resident) // 8 * 8)
    options = f"-cl-nv-maxrregcount={registers}" if device.compute_capability else ""
    tensors = (*problem.inputs, *problem.epilogue.tensors)
    grid, ordered = (schedule.groups,), tuple(tensor.name for tensor in (*problem.inputs, problem.epilogue.output))
    return Launch(kernel.template, kernel, tensors, grid, (tile.threads,), numbers, options=options, ordered=ordered)
