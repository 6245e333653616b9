"""Matrix multiplication."""

from __future__ import annotations

import numpy as np

from primlib.cpu.elementwise import Arrays, evaluate
from primlib.primitives.matmul import Matmul
from primlib.semiring import Semiring


def forward(op: Matmul, arrays: Arrays) -> Arrays:
    return {"dst": product(arrays["src"], arrays["weights"], op.semiring) + arrays.get("bias", 0)}


def product(a: np.ndarray, b: np.ndarray, semiring: Semiring | None) -> np.ndarray:
    if semiring is None:
        return a @ b
    total, step = np.full((a[..., :0] @ b[..., :0, :]).shape, semiring.identity), semiring.step
    for k in range(a.shape[-1]):
        total[...] = evaluate(step, {"total": total, "a": a[..., k, None], "b": b[..., k, None, :]})
    return total
