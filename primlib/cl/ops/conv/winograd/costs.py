"""Estimates of what the parts of Winograd's algorithm cost on a CPU, and whether it beats the direct kernel.

Times are in units of one vector's multiply-add on a core at its peak.
"""

from __future__ import annotations

import math

from primlib.cl.device import Device
from primlib.cl.index import ceil_div
from primlib.cl.ops.conv.winograd.tiling import Tiling
from primlib.cl.ops.conv.winograd.weights import is_packed
from primlib.cl.packings.winograd_matrices import TAPS
from primlib.planning.require import require
from primlib.primitives.conv import ConvOp

PRODUCT = 1.1  # a multiply-add in the micro-kernel
CALL = 40  # of the micro-kernel
INPUT = 16  # to transform one vector of the image, for each position
OUTPUT = 12  # to transform one vector of sums, for each position
WEIGHT = 6  # to transform and store one float of the weights
CACHED = 0.45  # for one float of the weights to arrive from the last cache level
UNCACHED = 1.3  # and from memory
DIRECT = 1.2  # a multiply-add in the direct kernel
PAIRED = 0.9  # a multiply-add of the direct sum, when Winograd's inner product computes it
MIN_PAIRED_COLUMNS = 128  # with fewer output channels, the inner product is no faster than the direct kernel
LAUNCH = 60_000
KEPT_BYTES = 2**21  # for each core: the packed weights that stay in cache while a network's other layers run
MARGIN = 1.15  # by which the estimates must favour Winograd


def require_gain(tiling: Tiling, time: float, device: Device) -> None:
    """Decline unless `time` clearly beats the direct kernel's."""
    gain = _direct_time(tiling, device) / (time + LAUNCH)
    require(gain > MARGIN, f"algorithm is auto, and the estimated speed is {gain:.2f} of direct; needs {MARGIN}")


def weights_time(tiling: Tiling, device: Device) -> float:
    """The time to transform the weights, in a launch of its own."""
    floats = tiling.positions * tiling.channels * tiling.columns
    return LAUNCH + floats * WEIGHT / device.compute_units


def fetch_time(op: ConvOp, device: Device, floats: int) -> float:
    """The time for one float to arrive, if the weights have `floats` of them."""
    room = device.cache // 2
    if is_packed(op):
        room = min(room, KEPT_BYTES * device.compute_units)
    return CACHED if 4 * floats <= room else UNCACHED


def overlapped(first: float, second: float) -> float:
    """The time of two things that run at once, but not perfectly so."""
    return math.hypot(first, second)


def _direct_time(tiling: Tiling, device: Device) -> float:
    weights = TAPS**2 * tiling.channels * tiling.columns
    pixels = tiling.batch * tiling.slices * math.prod(axis.output for axis in tiling.axes)
    products: float = pixels * TAPS**2 * tiling.channels * ceil_div(tiling.columns, device.lanes)
    is_paired = device.has_separate_adders and is_packed(tiling.op) and tiling.columns >= MIN_PAIRED_COLUMNS
    products *= PAIRED if is_paired else DIRECT
    return overlapped(products, weights * fetch_time(tiling.op, device, weights)) / device.compute_units
