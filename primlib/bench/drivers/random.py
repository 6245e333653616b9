"""--random"""

from __future__ import annotations

import numpy as np

from primlib.bench.data import Arrays
from primlib.bench.driver import tensor
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.parse.options import DT, TAG, Option, Values, boolean, natural
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.layout import MemoryDesc
from primlib.primitives.random import Random

_STATE = MemoryDesc((2,), "s32")


class RandomDriver(ExactDriver):
    name, family = "random", Random
    example = "8x64"
    options = (DT, TAG, Option("sequence", "0", natural), Option("advance", "false", boolean))

    def op(self, problem: Problem, values: Values) -> Random:
        dst = tensor(problem.tensors[0], values["dt"], values["tag"])
        return Random(_STATE, dst, _STATE if values["advance"] else None, sequence=values["sequence"])

    def spell(self, op: Random) -> list[str]:
        advance = op.next_state is not None
        options = spell_options(dt=op.dst.dtype, tag=spell_tag(op.dst), sequence=op.sequence, advance=advance)
        return [*options, spell_dims(op.dst.dims)]

    def fill(self, op: Random, rng: np.random.Generator) -> Arrays:
        return {"state": rng.integers(-(2**31), 2**31, 2, np.int32)}
