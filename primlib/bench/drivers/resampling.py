"""--resampling"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import Arrays, integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.parse.options import DDT, DIRECTION, MB, SDT, TAG, Option, Values, choice
from primlib.bench.parse.problems import Problem, parse_descriptor, spell_descriptor
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.resampling import ALGORITHMS, Resampling, ResamplingBackward, ResamplingForward


class ResamplingDriver(Driver):
    name, family = "resampling", Resampling
    example = "ic16ih7oh14"
    options = (DIRECTION, SDT, DDT, TAG, Option("alg", "nearest", choice(ALGORITHMS, "resampling_")), MB)

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {}, "io")

    def op(self, problem: Problem, values: Values) -> Resampling:
        src = tensor(problem.image("i"), values["sdt"], values["tag"])
        dst = tensor(problem.image("o"), values["ddt"], values["tag"])
        kind = ResamplingBackward if values["dir"] == "BWD_D" else ResamplingForward
        return kind(src, dst, algorithm=values["alg"])

    def spell(self, op: Resampling) -> list[str]:
        (src, dst), way = op.descs.values(), "BWD_D" if isinstance(op, ResamplingBackward) else "FWD_D"
        options = spell_options(dir=way, sdt=src.dtype, ddt=dst.dtype, tag=spell_tag(src), alg=op.algorithm)
        return [*options, spell_descriptor({"mb": src.dims[0], "ic": src.dims[1]}, i=src.dims[2:], o=dst.dims[2:])]

    def fill(self, op: Resampling, rng: np.random.Generator) -> Arrays:
        """Positive, so that no blend cancels."""
        name = "src" if isinstance(op, ResamplingForward) else "diff_dst"
        return {name: integers(rng, op.descs[name], 1, 16)}

    def tolerance(self, op: Resampling, name: str, expected: np.ndarray) -> Tolerance:
        if op.algorithm == "nearest":
            return Tolerance(zeros=0.99)
        return Tolerance(max(7 * EPSILON["f32"], EPSILON[op.descs[name].dtype]), zeros=0.99)
