"""The driver --random, which benchdnn does not have. A problem is the dims of dst."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.data import Arrays
from primlib.bench.driver import larger, small, typical
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.notation.options import DT, TAG, Option, Values, boolean, natural
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.layout import MemoryDesc
from primlib.primitives.random import Random

_STATE = MemoryDesc((2,), "s32")


class RandomDriver(ExactDriver):
    name = "random"
    op_class = Random
    example = "8x64"
    options = (DT, TAG, Option("sequence", "0", natural), Option("advance", "false", boolean))
    samples = (
        typical("--dt={dt} --tag={tag} --advance=true {n}x{c}x{h}x{w}"),
        small("--advance=true --tag=axb 2x5x3"),
        larger("--advance=true --tag=axb 2x52x3"),
        larger("--advance=true {n}x20"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Random:
        dst = tensor(problem.tensors[0], values["dt"], values["tag"])
        next_state = _STATE if values["advance"] else None
        return Random(_STATE, dst, next_state, sequence=values["sequence"])

    def spell(self, op: Random) -> list[str]:
        advance = op.next_state is not None
        options = spell_options(dt=op.dst.dtype, tag=spell_tag(op.dst), sequence=op.sequence, advance=advance)
        return [*options, spell_dims(op.dst.dims)]

    def fill(self, op: Random, rng: np.random.Generator) -> Arrays:
        return {"state": rng.integers(-(2**31), 2**31, 2, np.int32)}
