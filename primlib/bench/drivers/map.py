"""Verification of a Map. Its formula has no spelling, so it has no command line."""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver
from primlib.bench.parse.problems import Problem
from primlib.bench.spelling import UNSPELLABLE
from primlib.errors import InvalidArgument, Unimplemented
from primlib.primitives.map import Map


class MapDriver(Driver):
    name, family, options = "map", Map, ()

    def parse(self, text: str, mb: int) -> Problem:
        raise InvalidArgument(f"{UNSPELLABLE}; --eltwise and --binary run the same kernels")

    def spell(self, op: Map) -> list[str]:
        raise Unimplemented(UNSPELLABLE)

    def fill(self, op: Map, rng: np.random.Generator) -> Arrays:
        return {name: nonzero_integers(rng, desc, 4) for name, desc in op.sources.items()}

    def tolerance(self, op: Map, name: str, expected: np.ndarray) -> Tolerance:
        """That of the loosest eltwise algorithms, and absolute too, because any formula may cancel."""
        epsilon = EPSILON[op.dst.dtype]
        return Tolerance(max(4e-5, epsilon) if epsilon else 0, 4e-5, zeros=0.99)
