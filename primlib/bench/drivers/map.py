"""The driver for `Map`. A formula has no spelling, so this driver has no command line."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, small, typical
from primlib.bench.notation.options import DT, TAG, Values
from primlib.bench.notation.problems import ParsedProblem
from primlib.bench.notation.spelling import UNSPELLABLE
from primlib.bench.notation.tensors import tensor
from primlib.errors import Unimplemented
from primlib.primitives.map import Map


class MapDriver(Driver):
    name = "map"
    op_class = Map
    tensor_count = 2
    options = (DT, TAG)
    samples = (
        typical("--dt={dt} --tag={tag} {n}x{c}x{h}x{w}:1x{c}x1x1"),
        small("{n}x17:1x17", n=3),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Map:
        """Only the samples come this way. Their formula is the product of their two tensors."""
        sources = [tensor(dims, values["dt"], values["tag"]) for dims in problem.tensors]
        return Map(sources, formula=lambda a, b: a * b)

    def spell(self, op: Map) -> list[str]:
        raise Unimplemented(UNSPELLABLE)

    def fill(self, op: Map, rng: np.random.Generator) -> Arrays:
        return {name: nonzero_integers(rng, desc, 4) for name, desc in op.sources.items()}

    def tolerance(self, op: Map, name: str, expected: np.ndarray) -> Tolerance:
        """The bound is that of the least accurate eltwise algorithms. It is absolute too, as any formula may cancel."""
        epsilon = EPSILON[op.dst.dtype]
        return Tolerance(max(4e-5, epsilon) if epsilon else 0, absolute=4e-5, max_zeros=0.99)
