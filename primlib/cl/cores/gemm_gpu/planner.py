"""Plans for contractions on any variant of the GPU's GEMM. variants.py chooses the variant."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from primlib.cl.cores.contraction import Contraction
from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.schedule import GemmSchedule, rank
from primlib.cl.cores.gemm_gpu.split_k import PartialSums
from primlib.cl.cores.gemm_gpu.tiles import DeviceClass, GpuTile
from primlib.cl.device import Device
from primlib.cl.outline import outline_without
from primlib.cl.plan import Launch, Plan, scalars_in
from primlib.dtypes import DTYPES
from primlib.op import Descs
from primlib.planning.require import require

REGISTER_FILE = 65536  # of each of NVIDIA's compute units


@dataclass(frozen=True)
class Core:
    """One variant of the GEMM with its table of tiles, on a device that can run it."""

    device: Device
    table: DeviceClass
    kernel: Callable[[Contraction, GpuTile], TileKernel]
    prefers_k: bool = False  # whether it reads a factor fastest if the terms of a sum lie side by side

    def choices(self, problem: Contraction) -> Iterator[tuple[str, tuple[Launch, ...]]]:
        """A label and the launches for each way to compute `problem`, best first."""
        device = self.device
        problem = problem.oriented()
        if problem.arithmetic.is_integer:
            _require_room(problem)
        limits = f"{device.max_group} work-items and {device.local_memory} bytes of local memory"
        no_tile = f"the device allows {limits}; no tile fits"
        tiles = [tile for tile in self.table.tiles if tile.group_size <= device.max_group]
        require(tiles, no_tile)
        kernels = [self.kernel(problem.for_codegen, tile) for tile in tiles]
        kernels = [kernel for kernel in kernels if kernel.fits_registers]
        found = False
        for schedule in rank(kernels, device, self.table):
            if device.has_local_memory(schedule.kernel.local_bytes):
                found = True
                yield str(schedule), _launches(schedule, problem, device)
        require(found, no_tile)


def plans(descs: Descs, parts: Sequence[tuple[Core, Contraction]], before: tuple[Launch, ...] = ()) -> Iterator[Plan]:
    """Plan i runs `before`, and then each contraction's i-th choice. They take turns with the scratch."""
    for choices in zip(*(core.choices(problem) for core, problem in parts)):
        labels, launches = zip(*choices)
        yield Plan(descs, sum(launches, before), labels[0])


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
    """`chosen` was made for `problem.for_codegen`, and gives the sources. The problem itself gives the sizes."""
    kernel = chosen.kernel
    sized = GemmSchedule(replace(kernel, problem=problem), chosen.splits)
    if chosen.splits == 1:
        return (_gemm_launch(kernel, sized, device),)
    partial_sums = PartialSums.of(problem, chosen.splits, device)
    into_scratch = replace(kernel, problem=partial_sums.as_output_of(kernel.problem))
    return _gemm_launch(into_scratch, sized, device), partial_sums.adding_launch(device)


def _gemm_launch(kernel: TileKernel, sized: GemmSchedule, device: Device) -> Launch:
    problem = kernel.problem
    sizes = sized.kernel.problem
    tiles_m, tiles_n = sized.tiles
    scalars = {
        "batches": sizes.batches,
        "m_size": sizes.m,
        "n_size": sizes.n,
        "k_size": sizes.k,
        "tiles_m": tiles_m,
        "tiles_n": tiles_n,
        "steps": sized.steps,
        "splits": sized.splits,
        "split_steps": sized.split_steps,
        **scalars_in(*problem.indices),
    }
    return Launch(
        kernel.template,
        kernel,
        problem.tensors,
        grid=(sized.groups,),
        group=(kernel.tile.group_size,),
        scalars=scalars,
        options=kernel.options or _register_limit(kernel.tile, device),
        ordered=tuple(tensor.name for tensor in (*problem.inputs, problem.epilogue.output)),
        source_key=(problem.known, outline_without(kernel, "problem")) if problem.varying else None,
    )


def _register_limit(tile: GpuTile, device: Device) -> str:
    """The option that keeps NVIDIA's compiler to as many registers as let `tile.resident` work-groups run at once."""
    if not device.compute_capability:
        return ""
    share = REGISTER_FILE // (tile.group_size * tile.resident)
    return f"-cl-nv-maxrregcount={min(255, share // 8 * 8)}"
