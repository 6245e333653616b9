"""The driver --binary. A problem is SRC_0:SRC_1[:CONDITION]."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical, why_not_in_place
from primlib.bench.notation.attributes import has_sum_post_op
from primlib.bench.notation.options import DDT, DTAG, INPLACE, SDT_PAIR, STAG_PAIR, Option, Values, choice, strides
from primlib.bench.notation.problems import ParsedProblem, parse_dims, spell_dims, split_name
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.binary import ALGORITHMS, Binary

_COMPARISONS = ("ge", "gt", "le", "lt", "eq", "ne")


class BinaryDriver(Driver):
    name = "binary"
    op_class = Binary
    example = "8x64x56x56:1x64"
    options = (SDT_PAIR, DDT, STAG_PAIR, DTAG, strides(3), Option("alg", "add", choice(ALGORITHMS, "binary_")), INPLACE)
    samples = (
        typical("--sdt={dt} --ddt={dt} --stag={tag}:abx --alg=select {n}x{c}x{h}x{w}:1x{c}x1x1"),
        small("--stag=abx:abx --alg=select 2x3x19:1x3x1"),
        small("--stag=aBx8b:abx --alg=sub --attr-post-ops=sum 2x11x3:2x1x3"),
        larger("--stag=abx:abx --alg=add,select 2x3x196:1x3x1 --stag=aBx8b:abx --alg=sub 2x11x3:2x1x3"),
        larger("--alg=add {n}x3x20:1x3x1"),
        larger("--stag=abx:axb {n}x3x20:{n}x3x20"),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        body, _ = split_name(text)
        has_condition = body.count(":") == 2
        return parse_dims(text, mb, 3 if has_condition else 2)

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        has_sum = has_sum_post_op(values)
        is_first_broadcast = any(first == 1 and second != 1 for first, second in zip(*problem.tensors[:2]))
        if is_first_broadcast and (has_sum or values["inplace"]):
            return "src0 is broadcast, in place or with a sum post-op"
        if has_sum and values["inplace"]:
            return "in place with a sum post-op"
        return why_not_in_place(values, (values["sdt"][0], values["ddt"]), (values["stag"][0], values["dtag"]))

    def op(self, problem: ParsedProblem, values: Values) -> Binary:
        """The condition of a select has the dims of src_0, unless the problem gives its own."""
        condition = None
        if len(problem.tensors) == 3:
            condition = tensor(problem.tensors[2], "s8", values["stag"][0])
        elif values["alg"] == "select":
            condition = tensor(problem.tensors[0], "s8", values["stag"][0])
        *src_strides, dst_strides = values["strides"]
        src_0, src_1 = map(tensor, problem.tensors[:2], values["sdt"], values["stag"], src_strides)
        op = Binary(src_0, src_1, src_2=condition, algorithm=values["alg"])
        return replace(op, dst=tensor(op.dst.dims, values["ddt"], values["dtag"], dst_strides))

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
        is_comparison = op.algorithm in _COMPARISONS
        arrays = {
            "src_0": nonzero_integers(rng, op.src_0, 2 if is_comparison else 32),
            "src_1": nonzero_integers(rng, op.src_1, 2 if is_comparison else 8),
        }
        if op.src_2:
            arrays["src_2"] = integers(rng, op.src_2, -1, 1)
        return arrays

    def tolerance(self, op: Binary, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(EPSILON[op.dst.dtype], max_zeros=0.99 if op.algorithm in _COMPARISONS else None)
