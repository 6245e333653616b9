"""--sum"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, in_place_fault, tensor
from primlib.bench.parse.options import (
    DDT,
    INPLACE,
    Option,
    Values,
    dtype,
    number,
    one_each,
    optional_tag,
    several,
    tag,
)
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.sum import Sum


class SumDriver(Driver):
    name, family = "sum", Sum
    example = "8x64x56x56"
    options = (
        Option("sdt", "f32:f32", several(dtype)),
        DDT,
        Option("stag", "abx", several(tag)),
        Option("dtag", "undef", optional_tag),
        Option("scales", "1", several(number)),
        INPLACE,
    )

    def invalid(self, problem: Problem, values: Values) -> str:
        return in_place_fault(values, (values["sdt"][0], values["ddt"]), (values["stag"][0], values["dtag"]))

    def op(self, problem: Problem, values: Values) -> Sum:
        dims, count = problem.tensors[0], len(values["sdt"])
        sources = [tensor(dims, *form) for form in zip(values["sdt"], one_each(values, "stag", count))]
        dst = values["dtag"] and tensor(dims, values["ddt"], values["dtag"])
        return Sum(sources, dst, scales=one_each(values, "scales", count))

    def spell(self, op: Sum) -> list[str]:
        options = spell_options(
            sdt=[desc.dtype for desc in op.srcs],
            ddt=op.dst.dtype,
            stag=[spell_tag(desc) for desc in op.srcs],
            dtag=spell_tag(op.dst),
            scales=op.scales,
        )
        return [*options, spell_dims(op.dst.dims)]

    def fill(self, op: Sum, rng: np.random.Generator) -> Arrays:
        return {name: nonzero_integers(rng, desc, 32) for name, desc in op.sources.items()}

    def tolerance(self, op: Sum, name: str, expected: np.ndarray) -> Tolerance:
        """Products with scales of many digits round, and their sum may then cancel."""
        scales = np.array(op.scales)
        inexact = abs(scales[scales * 256 % 1 != 0]).sum()
        return Tolerance(EPSILON[op.dst.dtype] * len(scales), EPSILON["f32"] * len(scales) * 32 * inexact)
