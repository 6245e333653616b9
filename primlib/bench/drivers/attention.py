"""--attention, which benchdnn does not have. A problem is QUERY:KEY:VALUE[:MASK]."""

from __future__ import annotations

import math

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import Arrays, integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.parse.options import DT, TAG, Option, Values, choice, dtype, number
from primlib.bench.parse.problems import Problem, parse_dims, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.errors import InvalidArgument
from primlib.primitives.attention import CAUSAL, Attention


class AttentionDriver(Driver):
    name, family = "attention", Attention
    example = "12x32x64:12x128x64:12x128x64"
    options = (
        DT,
        Option("mdt", "f32", dtype),
        TAG,
        Option("causal", "false", choice(("false", *CAUSAL), true="top_left")),
        Option("scale", "auto", lambda text: None if text.lower() == "auto" else number(text)),
    )

    def parse(self, text: str, mb: int) -> Problem:
        problem = parse_dims(text, mb, None)
        if len(problem.tensors) not in (3, 4):
            raise InvalidArgument(f"the problem has {len(problem.tensors)} tensors; it needs QUERY:KEY:VALUE[:MASK]")
        return problem

    def op(self, problem: Problem, values: Values) -> Attention:
        descs = [tensor(dims, values["dt"], values["tag"]) for dims in problem.tensors[:3]]
        descs += [tensor(dims, values["mdt"], "abx") for dims in problem.tensors[3:]]
        return Attention(*descs, scale=values["scale"], causal=values["causal"] != "false" and values["causal"])

    def spell(self, op: Attention) -> list[str]:
        types = {"dt": op.query.dtype, "mdt": op.mask and op.mask.dtype}
        options = spell_options(**types, tag=spell_tag(op.query), causal=op.causal, scale=op.scale)
        return [*options, spell_dims(*(desc.dims for name, desc in op.descs.items() if name != "dst"))]

    def fill(self, op: Attention, rng: np.random.Generator) -> Arrays:
        """The dot products are exact, and spread over a few units once scaled, so that several keys count."""
        arrays = {name: integers(rng, op.descs[name], -4, 4) / 2 for name in ("query", "key", "value")}
        return arrays | ({"mask": integers(rng, op.mask, -2, 2)} if op.mask else {})

    def tolerance(self, op: Attention, name: str, expected: np.ndarray) -> Tolerance:
        """A mean of values within ±2 can cancel, so the error is relative to those."""
        return Tolerance(EPSILON[op.dst.dtype], 2 * 20 * EPSILON["f32"], zeros=0.9)

    def flops(self, op: Attention) -> int:
        """Hidden keys count."""
        return 2 * math.prod(op.query.dims[:-1]) * op.key.dims[-2] * (op.key.dims[-1] + op.value.dims[-1])
