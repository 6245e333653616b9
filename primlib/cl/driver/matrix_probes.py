"""The self-checks of a GPU's matrix units and dot products: each multiplies small integers, whose sums are exact."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from primlib.attr import Attr, Quant
from primlib.cl.cores.gemm_gpu.matrix_unit import find_matrix_unit
from primlib.cl.cores.gemm_gpu.tensor_core import has_tensor_cores
from primlib.cl.device import Device
from primlib.cl.ops.matmul.tiled_gpu import matmul_dot, matmul_mma
from primlib.cl.plan import Plan
from primlib.layout import MemoryDesc
from primlib.primitives.matmul import Matmul

PREFIXES = ("mma:", "unit:")
SIZE, DEPTH = 56, 72  # several warps have outputs, and the sums have a tail
ZERO_POINT = 3

# The types of the factors in each check. "mma:" checks the variant for NVIDIA's tensor cores. "unit:" checks the staged
# one, which factors of two types or a zero point select on every device.
_FACTORS = {
    "mma:tf32": ("f32", "f32"),
    "mma:f16": ("f16", "f16"),
    "mma:bf16": ("bf16", "bf16"),
    "mma:s8": ("s8", "s8"),
    "unit:f16": ("f16", "s8"),
    "unit:bf16": ("bf16", "s8"),
    "unit:s8": ("u8", "s8"),
    "unit:dot": ("u8", "s8"),
}


def matrix_features(device: Device) -> list[str]:
    """The checks that planners may ask about on this device."""
    features = [feature for feature in _FACTORS if feature.startswith("mma:") and has_tensor_cores(device)]
    features += [f"unit:{dtype}" for dtype in ("f16", "bf16", "s8") if find_matrix_unit(device, dtype)]
    return [*features, "unit:dot"]


def check_matrix_feature(device: Device, feature: str, run: Callable[[Plan, dict[str, np.ndarray]], np.ndarray]) -> str:
    """Why the feature fails, or "". `run` executes a plan on the device, and returns its dst.

    Row-major factors are read along k and along n, which covers both ways in which a tile can lie.
    """
    src_type, weights_type = _FACTORS[feature]
    op = Matmul(
        MemoryDesc((SIZE, DEPTH), src_type), MemoryDesc((DEPTH, SIZE), weights_type), dst=MemoryDesc((SIZE, SIZE))
    )
    rng = np.random.default_rng(0)
    weights = rng.integers(-8, 9, op.weights.dims)
    if src_type == "u8":
        src = rng.integers(0, 256, op.src.dims)
        attr = Attr(zero_points={"src": Quant()})
        inputs = {"src": src, "weights": weights, "src_zero_points": np.array([ZERO_POINT])}
        expected = (src - ZERO_POINT) @ weights
    else:
        src = rng.integers(-8, 9, op.src.dims)
        attr = Attr(fpmath="any")
        inputs = {"src": src, "weights": weights}
        expected = src @ weights

    # The planner would ask for this very check, so it gets a device that answers without one.
    trusting = replace(device, fault=lambda asked: "" if asked.startswith(PREFIXES) else "untried")
    implementation = matmul_dot if feature == "unit:dot" else matmul_mma
    got = run(next(iter(implementation.plans(op, attr, trusting))), inputs)
    wrong = np.count_nonzero(got != expected)
    return f"the self-check of {feature} is wrong in {wrong} of {got.size} elements" if wrong else ""
