"""--prelu"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.parse.options import SDT_PAIR, STAG_PAIR, Values, direction
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.prelu import Prelu, PreluBackward, PreluForward


class PreluDriver(Driver):
    name, family = "prelu", Prelu
    example, tensors = "8x64x56x56:1x64", 2
    options = (direction("FWD_D", "FWD_I", "BWD_DW"), SDT_PAIR, STAG_PAIR)

    def op(self, problem: Problem, values: Values) -> Prelu:
        kind = PreluBackward if values["dir"] == "BWD_DW" else PreluForward
        return kind(*map(tensor, problem.tensors, values["sdt"], values["stag"]))

    def spell(self, op: Prelu) -> list[str]:
        options = spell_options(
            dir="BWD_DW" if isinstance(op, PreluBackward) else "FWD_D",
            sdt=[op.src.dtype, op.weights.dtype],
            stag=[spell_tag(op.src), spell_tag(op.weights)],
        )
        return [*options, spell_dims(op.src.dims, op.weights.dims)]

    def fill(self, op: Prelu, rng: np.random.Generator) -> Arrays:
        """No slope is 1, which would hide a wrong branch."""
        arrays = {"src": integers(rng, op.src, -16, 12), "weights": nonzero_integers(rng, op.weights, 3) * 2}
        return arrays | ({"diff_dst": nonzero_integers(rng, op.diff_dst, 4)} if isinstance(op, PreluBackward) else {})

    def tolerance(self, op: Prelu, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(2 * EPSILON[op.descs[name].dtype], zeros=0.99 if name == "diff_weights" else 0.5)
