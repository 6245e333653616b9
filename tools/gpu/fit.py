"""Fits the cost model of the GPU's GEMM (gemm_gpu/schedule.py) to the times that a report measured."""

from __future__ import annotations

from typing import Any

import numpy as np

import primlib as pl
from primlib.cl.cores.gemm_gpu.kernel import TileKernel
from primlib.cl.cores.gemm_gpu.schedule import GemmSchedule
from primlib.cl.cores.gemm_gpu.variants import class_of

# Each constant of the model, and the term of `UnitWork` that it multiplies.
CONSTANTS = {"STORE_CLOCKS": "stores", "START_CLOCKS": "waves", "LAUNCH_CLOCKS": "further_launches"}
Sample = dict[str, Any]


def model_terms(pd: pl.PrimitiveDesc) -> Sample | None:
    """The cost model's terms for a plan that is one GEMM, or None for any other plan."""
    launches = pd.chosen_plan.launches
    kernel, device = launches[0].plan, pd.engine.backend.device
    if not isinstance(kernel, TileKernel) or kernel.problem.varying:
        return None
    schedule = GemmSchedule(kernel, launches[0].scalars["splits"])
    work = schedule.work(device, class_of(kernel, device))
    if len(launches) != 1 + work.further_launches:
        return None
    return {"tile": f"{pd.impl_name.rpartition(':')[2]} {type(kernel).__name__} {kernel.tile}", **work._asdict()}


def fit(samples: list[Sample], megahertz: float) -> dict[str, Any] | None:
    """Each tile's speed and the constants that best explain the samples' `ms`, or None if there are too few of them.

    The fit minimizes relative errors. It has one more constant, for what every call costs whatever its plan.
    """
    tiles = sorted({sample["tile"] for sample in samples})
    if len(samples) < 2 * (len(tiles) + len(CONSTANTS) + 1):
        return None
    terms = []
    for sample in samples:
        products = [sample["product_clocks"] * (sample["tile"] == tile) for tile in tiles]
        terms.append([*products, *(sample[term] for term in CONSTANTS.values()), 1])
    clocks = np.array([sample["ms"] * megahertz * 1e3 for sample in samples])
    relative = np.array(terms) / clocks[:, None]
    factors, *_ = np.linalg.lstsq(relative, np.ones(len(samples)), rcond=None)
    return {
        "speeds": {tile: float(1 / factor) for tile, factor in zip(tiles, factors)},
        "constants": dict(zip([*CONSTANTS, "clocks of every call"], map(float, factors[len(tiles) :]))),
        "median_error": float(np.median(abs(relative @ factors - 1))),
        "samples": len(samples),
    }


def fit_report(report: dict[str, Any]) -> dict[str, Any] | None:
    return fit([sample for row in report["rows"] for sample in row.get("model", ())], report["megahertz"])
