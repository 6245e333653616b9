"""What the drivers of primitives without rounding share."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver
from primlib.bench.options import (
    Option,
    Values,
    dtype,
    integer,
)
from primlib.bench.problems import Problem, parse_dims

DT = Option("dt", "f32", dtype)
AXIS = Option("axis", "1", integer)


class ExactDriver(Driver):
    """A problem is one tensor, unless a driver says otherwise."""

    def parse(self, text: str, mb: int) -> Problem:
        return parse_dims(text, mb, 1)

    def fill(self, op: Any, rng: np.random.Generator) -> Arrays:
        """Many different values, so that a misplaced one shows."""
        outputs = [output.name for output in op.outputs]
        return {name: nonzero_integers(rng, desc, 127) for name, desc in op.descs.items() if name not in outputs}

    def tolerance(self, op: Any, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(ties=False)


def in_place_fault(values: Values, types: tuple[str, str], tags: tuple[str, str | None]) -> str:
    """Why benchdnn calls a case invalid that runs in place with these types and tags of src and dst."""
    differ = types[0] != types[1] or tags[1] not in (tags[0], "any")
    return "in place with another type or tag for dst" if values["inplace"] and differ else ""
