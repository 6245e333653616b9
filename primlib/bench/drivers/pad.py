"""The driver --pad, which benchdnn does not have. A problem is the dims of src."""

from __future__ import annotations

import math

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.driver import larger, small, typical
from primlib.bench.drivers.exact import ExactDriver, exact_and_sparse
from primlib.bench.notation.options import DT, TAG, Option, Values, integer, natural, number, one_each, several
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import dims_in_mask, mask_of_dims, tensor
from primlib.primitives.pad import Pad


def _parse_value(text: str) -> float:
    return math.nan if text.lower() == "nan" else number(text)


class PadDriver(ExactDriver):
    name = "pad"
    op_class = Pad
    example = "8x64x56x56"
    options = (
        DT,
        TAG,
        Option("before", "0", several(integer)),  # these three take one size, or one for each dim
        Option("after", "0", several(integer)),
        Option("interior", "0", several(integer)),
        Option("flip", "0", natural),  # a mask of dims
        Option("value", "0", _parse_value),
    )
    samples = (
        typical(
            "--dt={dt} --tag={tag} --before=0:0:1:0 --after=0:0:2:0 --interior=0:0:1:0 --flip=8 --value=7 "
            "{n}x{c}x{h}x{w}"
        ),
        small("--before=-1:4 --after=2:-4 --interior=1:0 --flip=1 --value=3 4x16"),
        larger("--before=1:4 --after=2:4 {n}x16"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Pad:
        src = tensor(problem.tensors[0], values["dt"], values["tag"])
        before, after, interior = (one_each(values, name, src.ndim) for name in ("before", "after", "interior"))
        flip = dims_in_mask(values["flip"], values["flip"].bit_length())  # so that Pad refuses a dim past the rank
        return Pad(src, padding=list(zip(before, after)), interior=interior, flip=flip, value=values["value"])

    def spell(self, op: Pad) -> list[str]:
        before, after = zip(*op.padding)
        options = spell_options(
            dt=op.src.dtype,
            tag=spell_tag(op.src),
            before=before,
            after=after,
            interior=op.interior,
            flip=mask_of_dims(op.flip),
            value=op.value,
        )
        return [*options, spell_dims(op.src.dims)]

    def tolerance(self, op: Pad, name: str, expected: np.ndarray) -> Tolerance:
        return exact_and_sparse(expected)
