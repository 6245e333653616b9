"""The driver --resampling. A problem is a descriptor with the sizes of the input and of the output."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, integers
from primlib.bench.driver import Driver, small, typical
from primlib.bench.notation.options import DDT, DIRECTION, MB, SDT, TAG, Option, Values, choice
from primlib.bench.notation.problems import ParsedProblem, parse_descriptor, spell_descriptor
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.resampling import ALGORITHMS, Resampling, ResamplingBackward, ResamplingForward


class ResamplingDriver(Driver):
    name = "resampling"
    op_class = Resampling
    example = "ic16ih7oh14"
    options = (DIRECTION, SDT, DDT, TAG, Option("alg", "nearest", choice(ALGORITHMS, "resampling_")), MB)
    samples = (
        typical("--sdt={dt} --ddt={dt} --tag={tag} --alg=linear mb{n}ic{c}_ih{h}oh{oh}_iw{w}ow{ow}"),
        small("--dir=FWD_D,BWD_D --tag=axb --alg=nearest,linear mb{n}ic12ih3oh5iw7ow2", n=1),
        small("--dir=FWD_D,BWD_D --tag=abx --alg=linear mb{n}ic2ih3oh5iw7ow18", n=1),
        small("--dir=FWD_D,BWD_D --tag=aBx8b --alg=linear mb{n}ic12ih3oh5iw4ow7", n=1),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        return parse_descriptor(text, mb, {}, "io")

    def op(self, problem: ParsedProblem, values: Values) -> Resampling:
        src = tensor(problem.image("i"), values["sdt"], values["tag"])
        dst = tensor(problem.image("o"), values["ddt"], values["tag"])
        kind = ResamplingBackward if values["dir"] == "BWD_D" else ResamplingForward
        return kind(src, dst, algorithm=values["alg"])

    def spell(self, op: Resampling) -> list[str]:
        src, dst = op.descs.values()
        direction = "BWD_D" if isinstance(op, ResamplingBackward) else "FWD_D"
        options = spell_options(dir=direction, sdt=src.dtype, ddt=dst.dtype, tag=spell_tag(src), alg=op.algorithm)
        return [*options, spell_descriptor({"mb": src.dims[0], "ic": src.dims[1]}, i=src.dims[2:], o=dst.dims[2:])]

    def fill(self, op: Resampling, rng: np.random.Generator) -> Arrays:
        """The values are positive, so that no interpolation cancels."""
        name = "src" if isinstance(op, ResamplingForward) else "diff_dst"
        return {name: integers(rng, op.descs[name], 1, 16)}

    def tolerance(self, op: Resampling, name: str, expected: np.ndarray) -> Tolerance:
        if op.algorithm == "nearest":
            return Tolerance(max_zeros=0.99)
        return Tolerance(max(7 * EPSILON["f32"], EPSILON[op.descs[name].dtype]), max_zeros=0.99)
