"""Matrix multiplication."""

from __future__ import annotations

import numpy as np

from primlib.attr import Attr
from primlib.cpu.arrays import Arrays, evaluate
from primlib.primitives.matmul import Matmul
from primlib.semiring import Semiring


def forward(op: Matmul, arrays: Arrays) -> Arrays:
    return {"dst": product(arrays["src"], arrays["weights"], op.semiring) + arrays.get("bias", 0)}


def product(a: np.ndarray, b: np.ndarray, semiring: Semiring | None) -> np.ndarray:
    """Return `a @ b`, with the semiring's operations if there is one."""
    if semiring is None:
        return a @ b
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    total = np.full((*batch, a.shape[-2], b.shape[-1]), semiring.identity)
    step = semiring.step
    for k in range(a.shape[-1]):
        total[...] = evaluate(step, {"total": total, "a": a[..., k, None], "b": b[..., k, None, :]})
    return total


def reductions_error(attr: Attr, arrays: Arrays) -> np.ndarray:
    """Return what dst gains if the precomputed reductions take the place of the true sums of the stored src."""
    group = attr.precomputed_reductions
    src, given = arrays["src"], arrays["src_reductions"]
    assert group
    missing = np.zeros(src.shape)  # a group's first term stands for the group
    missing[..., ::group] = src.reshape(*given.shape, group).sum(axis=-1) - given
    zero_points = arrays["weights_zero_points"] * arrays.get("weights_scales", 1)
    return (missing * arrays.get("src_scales", 1)) @ np.broadcast_to(zero_points, arrays["weights"].shape)


REFERENCES = {Matmul: forward}
