"""--pad"""

from __future__ import annotations

import math

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.driver import bits, tensor, to_mask
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.parse.options import DT, TAG, Option, Values, integer, natural, number, one_each, several
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.pad import Pad


class PadDriver(ExactDriver):
    """--before, --after and --interior take one size, or one for each dim. --flip is a mask of dims."""

    name, family = "pad", Pad
    example = "8x64x56x56"
    options = (
        DT,
        TAG,
        *(Option(name, "0", several(integer)) for name in ("before", "after", "interior")),
        Option("flip", "0", natural),
        Option("value", "0", lambda text: math.nan if text.lower() == "nan" else number(text)),
    )

    def op(self, problem: Problem, values: Values) -> Pad:
        src = tensor(problem.tensors[0], values["dt"], values["tag"])
        before, after, interior = (one_each(values, name, src.ndim) for name in ("before", "after", "interior"))
        flip = bits(values["flip"], values["flip"].bit_length())
        return Pad(src, padding=list(zip(before, after)), interior=interior, flip=flip, value=values["value"])

    def spell(self, op: Pad) -> list[str]:
        (before, after), flip = zip(*op.padding), to_mask(op.flip)
        sizes = spell_options(before=before, after=after, interior=op.interior, flip=flip, value=op.value)
        return [*spell_options(dt=op.src.dtype, tag=spell_tag(op.src)), *sizes, spell_dims(op.src.dims)]

    def tolerance(self, op: Pad, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(zeros=1 - 1 / max(1, expected.size), ties=False)
