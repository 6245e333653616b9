"""Non-maximum suppression, and the pooling of regions."""

from __future__ import annotations

import itertools

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.detection import MAX_SAMPLES, NonMaxSuppression, RoiAlign


def _precision(op: NonMaxSuppression | RoiAlign) -> type[np.floating]:
    """The type that geometry is computed in. Its rounding decides ties, so it is that of the kernels."""
    return np.float64 if any(desc.dtype == "f64" for desc in op.descs.values()) else np.float32


def non_max_suppression(op: NonMaxSuppression, arrays: Arrays) -> Arrays:
    boxes = arrays["boxes"].astype(_precision(op))
    low, high = np.minimum(boxes[..., :2], boxes[..., 2:]), np.maximum(boxes[..., :2], boxes[..., 2:])
    areas = (high - low).prod(-1)
    order = arrays["order"].astype(np.int64)
    dst = np.full(order.shape, -1)
    for image, category in np.ndindex(order.shape[:2]):
        kept: list[int] = []
        for box in order[image, category]:
            if not 0 <= box < order.shape[2] or len(kept) >= arrays["limit"].item():
                break
            sides = np.minimum(high[image, box], high[image, kept]) - np.maximum(low[image, box], low[image, kept])
            shared = np.maximum(sides, 0).prod(-1)
            with np.errstate(all="ignore"):
                overlaps = shared / (areas[image, box] + areas[image, kept] - shared)
            if not np.any((shared > 0) & (overlaps > arrays["threshold"].item())):
                kept.append(box)
        dst[image, category, : len(kept)] = kept
    return {"dst": dst}


def _taps(op: RoiAlign, start: np.floating, end: np.floating, bins: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the two pixels beside each sample of each bin, and their weights, both as (2, bins, samples)."""
    real = type(start)
    offset = real(0.5 if op.half_pixel else 0)
    start, end = start * real(op.scale) - offset, end * real(op.scale) - offset
    bin_size = (end - start if op.half_pixel else np.fmax(end - start, real(1))) / real(bins)
    samples = op.samples or int(np.clip(np.nan_to_num(np.ceil(bin_size)), 0, MAX_SAMPLES))
    within = (np.arange(samples, dtype=real) + real(0.5)) * bin_size / real(samples or 1)
    places = start + np.arange(bins, dtype=real)[:, None] * bin_size + within
    is_inside = (places >= -1) & (places <= size)
    clamped = np.clip(np.where(is_inside, places, 0), 0, size - 1).astype(np.float64)
    before = np.floor(clamped).astype(int)
    pixels = np.stack([before, np.minimum(before + 1, size - 1)])
    return pixels, np.where(is_inside, np.stack([1 - (clamped - before), clamped - before]), np.nan)


def roi_align(op: RoiAlign, arrays: Arrays) -> Arrays:
    src = arrays["src"]
    dst = np.zeros(op.dst.dims)
    for number, (left, top, right, bottom) in enumerate(arrays["regions"].astype(_precision(op))):
        image = int(arrays["images"][number])
        if not 0 <= image < len(src) or not src.size:
            continue
        rows, row_weights = _taps(op, top, bottom, op.bins[0], src.shape[2])
        columns, column_weights = _taps(op, left, right, op.bins[1], src.shape[3])
        if not rows.size or not columns.size:
            continue
        terms = []  # each is (channels, bins, samples, bins, samples)
        for y, x in itertools.product(range(2), repeat=2):
            weights = np.multiply.outer(row_weights[y], column_weights[x])  # NaN for a sample outside the image
            pixels = src[image][:, rows[y]][..., columns[x]]
            terms.append(np.where(np.isnan(weights), 0, pixels * weights))
        dst[number] = np.max(terms, (0, 3, 5)) if op.algorithm == "max" else np.sum(terms, 0).mean((2, 4))
    return {"dst": dst}


REFERENCES = {NonMaxSuppression: non_max_suppression, RoiAlign: roi_align}
