"""The driver --random, which benchdnn does not have. A problem is the dims of dst."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays
from primlib.bench.driver import larger, small, typical
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.notation.options import DT, TAG, Option, Values, boolean, choice, natural
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.primitives.random import DISTRIBUTIONS, Random

NORMAL_ERROR = 2e-5  # absolute; an error in the angle is multiplied by a radius of up to 5.8


class RandomDriver(ExactDriver):
    name = "random"
    op_class = Random
    example = "8x64"
    options = (
        DT,
        TAG,
        Option("sequence", "0", natural),
        Option("advance", "false", boolean),
        Option("distribution", "uniform", choice(DISTRIBUTIONS)),
        Option("state-dt", "s32", choice(("s32", "s64"))),
        Option("bits", "0", natural),  # 0 leaves them to the type
    )
    samples = (
        typical("--dt={dt} --tag={tag} --advance=true {n}x{c}x{h}x{w}"),
        small("--advance=true --tag=axb 2x5x3"),
        larger("--advance=true --tag=axb 2x52x3"),
        larger("--advance=true {n}x20"),
        larger("--advance=true --state-dt=s64 --distribution=normal 3x37"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Random:
        dst = tensor(problem.tensors[0], values["dt"], values["tag"])
        state = MemoryDesc((2,), values["state-dt"])
        next_state = state if values["advance"] else None
        parameters = {"sequence": values["sequence"], "distribution": values["distribution"]}
        return Random(state, dst, next_state, bits=values["bits"] or None, **parameters)

    def spell(self, op: Random) -> list[str]:
        advance = op.next_state is not None
        options = spell_options(dt=op.dst.dtype, tag=spell_tag(op.dst), sequence=op.sequence, advance=advance)
        options += spell_options(distribution=op.distribution, bits=op.bits or 0)
        return [*options, f"--state-dt={op.state.dtype}", spell_dims(op.dst.dims)]

    def fill(self, op: Random, rng: np.random.Generator) -> Arrays:
        dtype = DTYPES[op.state.dtype]
        return {"state": rng.integers(int(dtype.lowest), int(dtype.highest) + 1, 2, dtype.numpy)}

    def tolerance(self, op: Random, name: str, expected: np.ndarray) -> Tolerance:
        if op.distribution == "normal" and name == "dst":
            return Tolerance(EPSILON[op.dst.dtype], NORMAL_ERROR)
        return super().tolerance(op, name, expected)
