"""The driver --sum. A problem is the dims of each source, and there are as many sources as --sdt has types."""

from __future__ import annotations

from typing import Any

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, small, typical, why_not_in_place
from primlib.bench.notation.options import (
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
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.sum import Sum

_LARGEST_INPUT = 32


class SumDriver(Driver):
    name = "sum"
    op_class = Sum
    example = "8x64x56x56"
    options = (
        Option("sdt", "f32:f32", several(dtype)),
        DDT,
        Option("stag", "abx", several(tag)),
        Option("dtag", "undef", optional_tag),
        Option("scales", "1", several(number)),
        INPLACE,
    )
    samples = (
        typical("--sdt={dt}:{dt} --stag={tag} --scales=2:3 {n}x{c}x{h}x{w}"),
        small("--sdt=f32:bf16:s8 --scales=0.5:2:-1 {n}x7x5", n=3),
    )

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        return why_not_in_place(values, (values["sdt"][0], values["ddt"]), (values["stag"][0], values["dtag"]))

    def op(self, problem: ParsedProblem, values: Values) -> Sum:
        [dims] = problem.tensors
        count = len(values["sdt"])
        tags = one_each(values, "stag", count)
        sources = [tensor(dims, src_type, layout) for src_type, layout in zip(values["sdt"], tags)]
        dst: Any = tensor(dims, values["ddt"], values["dtag"]) if values["dtag"] else None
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
        return {name: nonzero_integers(rng, desc, _LARGEST_INPUT) for name, desc in op.sources.items()}

    def tolerance(self, op: Sum, name: str, expected: np.ndarray) -> Tolerance:
        """A product rounds if its scale is no multiple of 1/256, and the sum of such products may cancel."""
        scales = np.array(op.scales)
        inexact_scales = scales[scales * 256 % 1 != 0]
        absolute = EPSILON["f32"] * len(scales) * _LARGEST_INPUT * abs(inexact_scales).sum()
        return Tolerance(EPSILON[op.dst.dtype] * len(scales), absolute)
