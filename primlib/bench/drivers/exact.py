"""What the drivers of primitives that only move data share."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver


class ExactDriver(Driver):
    def fill(self, op: Any, rng: np.random.Generator) -> Arrays:
        """Many different values, so that a misplaced one shows."""
        outputs = [output.name for output in op.outputs]
        return {name: nonzero_integers(rng, desc, 127) for name, desc in op.descs.items() if name not in outputs}

    def tolerance(self, op: Any, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(ties=False)
