"""The driver for `IntegerMap`. A formula has no spelling, so this driver has no command line."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, small, typical
from primlib.bench.notation.options import DT, TAG, Values
from primlib.bench.notation.problems import ParsedProblem
from primlib.bench.notation.spelling import UNSPELLABLE
from primlib.bench.notation.tensors import tensor
from primlib.errors import Unimplemented
from primlib.primitives.integer_map import IntegerMap


class IntegerMapDriver(Driver):
    name = "integer_map"
    op_class = IntegerMap
    tensor_count = 2
    options = (DT, TAG)
    samples = (
        typical("--dt=s32 --tag={tag} {n}x{c}x{h}x{w}:1x{c}x1x1"),
        small("--dt=s64 {n}x17:1x17", n=3),
    )

    def op(self, problem: ParsedProblem, values: Values) -> IntegerMap:
        """Only the samples come this way. Their formula has a product, a quotient and an operation on bits."""
        sources = [tensor(dims, values["dt"], values["tag"]) for dims in problem.tensors]
        return IntegerMap(sources, formula=lambda a, b: a * b ^ a // b)

    def spell(self, op: IntegerMap) -> list[str]:
        raise Unimplemented(UNSPELLABLE)

    def fill(self, op: IntegerMap, rng: np.random.Generator) -> Arrays:
        return {name: nonzero_integers(rng, desc, 100) for name, desc in op.sources.items()}

    def tolerance(self, op: IntegerMap, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(0, max_zeros=0.99)
