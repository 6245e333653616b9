"""The formulas of a CPU's matmul, by which a new number of rows needs no planning."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from primlib.cl.cores.gemm_cpu.gemm import CpuGemm
from primlib.cl.cores.gemm_cpu.int8 import Int8Gemm
from primlib.cl.device import Device
from primlib.cl.formulas import NoFormula, launch_formulas, or_none, symbolic_dims, tensor_formulas, whole_parts
from primlib.cl.index import ceil_div
from primlib.cl.plan import Launch
from primlib.dims import Size
from primlib.primitives.matmul import Matmul
from primlib.runtime.plan import LaunchFormulas


@or_none
def gemm_formulas(op: Matmul, launches: Sequence[Launch], device: Device) -> Iterator[LaunchFormulas]:
    """The formulas of a single GEMM in which all of dst's rows meet the same fixed weights, as in a linear layer."""
    launch, *others = launches
    gemm = launch.plan
    along_n, along_m, batches = launch.grid
    if others or batches > 1 or op.weights.varying or not op.dst.varying or not isinstance(gemm, (CpuGemm, Int8Gemm)):
        raise NoFormula
    rows = math.prod(symbolic_dims(op.dst)[:-1])

    # No work-item gets more tiles than in this launch, and their number stays a multiple of the cores.
    in_a_round = device.compute_units // math.gcd(device.compute_units, along_n)
    shares: Size = along_m
    if along_m > in_a_round:
        most_tiles = ceil_div(ceil_div(launch.scalars["m_size"], gemm.tile.mr), along_m)
        shares = whole_parts(rows, in_a_round * most_tiles * gemm.tile.mr) * in_a_round
    yield launch_formulas(launch, {**tensor_formulas(launch.tensors), "m_size": rows}, (along_n, shares, 1))
