"""The base of the drivers whose primitives only move data."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver


class ExactDriver(Driver):
    """A driver whose outputs must equal the reference's exactly."""

    def fill(self, op: Any, rng: np.random.Generator) -> Arrays:
        """The inputs have many different values, so that a misplaced one shows."""
        outputs = [output.name for output in op.outputs]
        return {name: nonzero_integers(rng, desc, 127) for name, desc in op.descs.items() if name not in outputs}

    def tolerance(self, op: Any, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(allow_ties=False)


def exact_and_sparse(expected: np.ndarray) -> Tolerance:
    """Return the tolerance for an exact output that is trusted if even one of its elements is not zero."""
    return Tolerance(max_zeros=1 - 1 / max(1, expected.size), allow_ties=False)
