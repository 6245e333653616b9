"""Each position's GEMM in Winograd's CPU kernels. products.cl.mako prints the calls.

A block has few rows, so none is wasted on a partial tile: the rows are divided evenly into *groups*, and each group
runs on the micro-kernel of its own height. With MR = 6, 22 rows become groups of 6, 6, 5 and 5.
"""

from __future__ import annotations

from dataclasses import replace

from primlib.cl.cores.gemm_cpu.blocking import LINE, MANY_ROWS, MicroTile, choose_tile
from primlib.cl.cores.gemm_cpu.instructions import require_vectors
from primlib.cl.cores.gemm_cpu.micro_kernel import MicroKernel
from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.planning.require import require

SHORTER = 2  # the most rows by which a group may fall short of MR
BLOCK_COLUMNS = 64  # NC: the output channels whose sums a thread holds at once


def require_cpu(device: Device) -> None:
    require_vectors(device)
    require(device.lanes >= 4, f"the device has {device.lanes} lanes; needs 4")


def tallest_tile(device: Device, columns: int) -> MicroTile:
    """The micro-kernel's tile for the tallest group. Its vectors are whole registers, however few the columns."""
    return choose_tile(device, MANY_ROWS, max(columns, device.lanes))


def micro_kernels(tile: MicroTile, b_prefetches: int, a_stride: int = 1) -> tuple[MicroKernel, ...]:
    """One micro-kernel for each height of a group, shortest first. They read both operands in global memory."""
    tallest = MicroKernel(tile, a_space="global", b_space="global", a_stride=a_stride, b_prefetches=b_prefetches)
    heights = range(tile.mr - SHORTER, tile.mr + 1)
    return tuple(replace(tallest, tile=replace(tile, mr=mr), name=f"micro_kernel_{mr}") for mr in heights)


def odd_lines(floats: int) -> int:
    """At least `floats`, as an odd number of cache lines. Multiples of such a stride fall in different sets."""
    return (ceil_div(floats, LINE) | 1) * LINE
