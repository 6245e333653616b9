"""The driver --attention, which benchdnn does not have. A problem is QUERY:KEY:VALUE[:MASK]."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import DT, TAG, Option, Values, choice, dtype, number
from primlib.bench.notation.problems import ParsedProblem, parse_dims, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.errors import InvalidArgument
from primlib.primitives.attention import CAUSAL, Attention


def _parse_scale(text: str) -> float | None:
    return None if text.lower() == "auto" else number(text)


class AttentionDriver(Driver):
    name = "attention"
    op_class = Attention
    example = "12x32x64:12x128x64:12x128x64"
    options: ClassVar[tuple[Option, ...]] = (
        DT,
        Option("mdt", "f32", dtype),  # the mask's type
        TAG,
        Option("causal", "false", choice(("false", *CAUSAL), true="top_left")),
        Option("scale", "auto", _parse_scale),
    )
    samples = (
        typical("--dt={dt} --causal=true {n}x{c}x{h}x{w}:{n}x{c}x{oc}x{w}:{n}x{c}x{oc}x3:1x1x{h}x{oc}"),
        small("--causal=false,bottom_right {n}x2x7x4:{n}x1x5x4:{n}x1x5x3:1x1x7x5", n=1),
        small("--dt=f16 --causal=top_left {n}x2x7x8:{n}x1x19x8:{n}x1x19x3", n=1),
        larger("--dt=f32,f16 --causal=false,bottom_right 2x4x70x24:2x2x131x24:2x2x131x20:1x1x70x131"),
        larger("--dt=f16,bf16 --causal=false,top_left 1x3x200x64:1x3x333x64:1x3x333x64"),
        larger("--dt=f32,f16 1x2x1x16:1x1x{n}x16:1x1x{n}x16", n=700),
        larger("--dt=f16,bf16 --attr-fpmath=strict,any 2x8x1x128:2x2x1500x128:2x2x1500x128"),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        problem = parse_dims(text, mb, None)
        if len(problem.tensors) not in (3, 4):
            raise InvalidArgument(f"the problem has {len(problem.tensors)} tensors; it needs QUERY:KEY:VALUE[:MASK]")
        return problem

    def op(self, problem: ParsedProblem, values: Values) -> Attention:
        query, key, value = (tensor(dims, values["dt"], values["tag"]) for dims in problem.tensors[:3])
        mask = tensor(problem.tensors[3], values["mdt"], "abx") if len(problem.tensors) == 4 else None
        causal = False if values["causal"] == "false" else values["causal"]
        return Attention(query, key, value, mask, scale=values["scale"], causal=causal)

    def spell(self, op: Attention) -> list[str]:
        options = spell_options(
            dt=op.query.dtype,
            mdt=op.mask.dtype if op.mask else None,
            tag=spell_tag(op.query),
            causal=op.causal,
            scale=op.scale,
        )
        return [*options, spell_dims(*(desc.dims for name, desc in op.descs.items() if name != "dst"))]

    def fill(self, op: Attention, rng: np.random.Generator) -> Arrays:
        """The dot products are exact, and spread over a few units once scaled, so that several keys count."""
        arrays = {name: integers(rng, op.descs[name], -4, 4) / 2 for name in ("query", "key", "value")}
        if op.mask:
            arrays["mask"] = integers(rng, op.mask, -2, 2)
        return arrays

    def tolerance(self, op: Attention, name: str, expected: np.ndarray) -> Tolerance:
        """An output is a mean of values from -2 to 2, which can cancel, so an error small beside those passes."""
        return Tolerance(EPSILON[op.dst.dtype], absolute=2 * 20 * EPSILON["f32"], max_zeros=0.9)

    def fpmath_error(self, op: Attention, fpmath: str) -> float:
        """Each weight may be off by half a unit of the values' type, and the values are at most 2 in magnitude."""
        return EPSILON[op.value.dtype] if op.may_round_weights(fpmath) else 0.0

    def flops(self, op: Attention) -> int:
        """Keys that a mask hides count too."""
        scores = math.prod(op.query.dims[:-1]) * op.key.dims[-2]
        return 2 * scores * (op.key.dims[-1] + op.value.dims[-1])
