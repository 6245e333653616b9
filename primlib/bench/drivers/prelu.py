"""The driver --prelu. A problem is SRC:WEIGHTS."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import SDT_PAIR, STAG_PAIR, Values, direction
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.prelu import Prelu, PreluBackward, PreluForward


class PreluDriver(Driver):
    name = "prelu"
    op_class = Prelu
    example = "8x64x56x56:1x64"
    tensor_count = 2
    options = (direction("FWD_D", "FWD_I", "BWD_DW"), SDT_PAIR, STAG_PAIR)
    samples = (
        typical("--sdt={dt} --stag={tag}:abx {n}x{c}x{h}x{w}:1x{c}x1x1"),
        small("--dir=FWD_D --stag=axb 2x12x3:1x12x1"),
        small("--dir=BWD_DW 2x5x3:1x5x1"),
        larger("--dir=FWD_D,BWD_DW --stag=abx,axb 3x12x20:1x12x1"),
        larger("--dir=FWD_D,BWD_DW {n}x5x4:1x5x1"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Prelu:
        src, weights = map(tensor, problem.tensors, values["sdt"], values["stag"])
        kind = PreluBackward if values["dir"] == "BWD_DW" else PreluForward
        return kind(src, weights)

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
        if isinstance(op, PreluBackward):
            arrays["diff_dst"] = nonzero_integers(rng, op.diff_dst, 4)
        return arrays

    def tolerance(self, op: Prelu, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(2 * EPSILON[op.descs[name].dtype], max_zeros=0.99 if name == "diff_weights" else 0.5)
