"""--binary"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, in_place_fault, tensor
from primlib.bench.parse.options import DDT, DTAG, INPLACE, SDT_PAIR, STAG_PAIR, Option, Values, choice
from primlib.bench.parse.problems import Problem, parse_dims, spell_dims, split_name
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.binary import ALGORITHMS, Binary

_COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")


class BinaryDriver(Driver):
    name, family = "binary", Binary
    example = "8x64x56x56:1x64"
    options = (SDT_PAIR, DDT, STAG_PAIR, DTAG, Option("alg", "add", choice(ALGORITHMS, "binary_")), INPLACE)

    def parse(self, text: str, mb: int) -> Problem:
        """A third tensor is the condition of a select, which otherwise has the dims of the first."""
        return parse_dims(text, mb, 3 if split_name(text)[0].count(":") == 2 else 2)

    def invalid(self, problem: Problem, values: Values) -> str:
        sums = any(entry[0] == "sum" for entry in values["attr-post-ops"])
        if (sums or values["inplace"]) and any(own == 1 != other for own, other in zip(*problem.tensors[:2])):
            return "src0 is broadcast, in place or with a sum post-op"
        if sums and values["inplace"]:
            return "in place with a sum post-op"
        return in_place_fault(values, (values["sdt"][0], values["ddt"]), (values["stag"][0], values["dtag"]))

    def op(self, problem: Problem, values: Values) -> Binary:
        first, second, *third = problem.tensors
        has_condition = third or values["alg"] == "select"
        condition = tensor([*third, first][0], "s8", values["stag"][0]) if has_condition else None
        src_0, src_1 = map(tensor, (first, second), values["sdt"], values["stag"])
        op = Binary(src_0, src_1, src_2=condition, algorithm=values["alg"])
        return replace(op, dst=tensor(op.dst.dims, values["ddt"], values["dtag"]))

    def spell(self, op: Binary) -> list[str]:
        options = spell_options(
            sdt=[op.src_0.dtype, op.src_1.dtype],
            ddt=op.dst.dtype,
            stag=[spell_tag(op.src_0), spell_tag(op.src_1)],
            dtag=spell_tag(op.dst),
            alg=op.algorithm,
        )
        return [*options, spell_dims(*(desc.dims for desc in op.sources.values()))]

    def fill(self, op: Binary, rng: np.random.Generator) -> Arrays:
        """Compared values are often equal, and quotients seldom round to 0."""
        limits = (2, 2) if op.algorithm in _COMPARISONS else (32, 8)
        arrays = {name: nonzero_integers(rng, desc, limit) for (name, desc), limit in zip(op.sources.items(), limits)}
        return arrays | ({"src_2": integers(rng, op.src_2, -1, 1)} if op.src_2 else {})

    def tolerance(self, op: Binary, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(EPSILON[op.dst.dtype], zeros=0.99 if op.algorithm in _COMPARISONS else None)
