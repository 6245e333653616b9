"""The driver --attention, which benchdnn does not have. A problem is QUERY:KEY:VALUE[:MASK]."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance, largest
from primlib.bench.check.data import Arrays, integers
from primlib.bench.check.reference import reference
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import DIRECTION, DT, TAG, Option, Values, boolean, choice, dtype, natural, number
from primlib.bench.notation.problems import ParsedProblem, parse_dims, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.errors import InvalidArgument
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.attention import CAUSAL, Attention, AttentionBackward, AttentionOp

_STATE = MemoryDesc((2,), "s32")


def _parse_scale(text: str) -> float | None:
    return None if text.lower() == "auto" else number(text)


SCALE = Option("scale", "auto", _parse_scale)


class AttentionDriver(Driver):
    name = "attention"
    op_class = AttentionOp
    example = "12x32x64:12x128x64:12x128x64"
    options: ClassVar[tuple[Option, ...]] = (
        DIRECTION,
        DT,
        Option("mdt", "f32", dtype),  # the mask's type
        TAG,
        Option("causal", "false", choice(("false", *CAUSAL), true="top_left")),
        SCALE,
        Option("dropout", "0", number),
        Option("sequence", "0", natural),
        Option("diff-mask", "false", boolean),  # whether the backward pass gives the gradient of the scores too
    )
    samples = (
        typical("--dt={dt} --causal=true {n}x{c}x{h}x{w}:{n}x{c}x{oc}x{w}:{n}x{c}x{oc}x3:1x1x{h}x{oc}"),
        small("--causal=false,bottom_right {n}x2x7x4:{n}x1x5x4:{n}x1x5x3:1x1x7x5", n=1),
        small("--dt=f16 --causal=top_left {n}x2x7x8:{n}x1x19x8:{n}x1x19x3", n=1),
        small("--dropout=0.25 1x2x7x4:1x1x5x4:1x1x5x3"),
        small("--dir=BWD_D --causal=true --dropout=0.25 --diff-mask=true {n}x2x7x4:{n}x1x5x4:{n}x1x5x3:1x1x7x5", n=1),
        larger("--dir=BWD_D --dt=f32,bf16 --causal=false,bottom_right 2x4x70x24:2x2x131x24:2x2x131x20"),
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

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        query, key, value = (tensor(dims, values["dt"], values["tag"]) for dims in problem.tensors[:3])
        mask = tensor(problem.tensors[3], values["mdt"], "abx") if len(problem.tensors) == 4 else None
        causal = False if values["causal"] == "false" else values["causal"]
        parameters = {name: values[name] for name in ("scale", "dropout", "sequence")}
        op = Attention(
            query, key, value, mask, state=_STATE if values["dropout"] else None, causal=causal, **parameters
        )
        if values["dir"] != "BWD_D":
            return op
        backward = op.backward("data")
        if values["diff-mask"]:
            backward = backward.with_tensors({"diff_mask": MemoryDesc(op.score_dims, values["mdt"])})
        return backward

    def spell(self, op: Attention | AttentionBackward) -> list[str]:
        options = spell_options(
            dir="FWD_D" if isinstance(op, Attention) else "BWD_D",
            dt=op.query.dtype,
            mdt=op.mask.dtype if op.mask else None,
            tag=spell_tag(op.query),
            causal=op.causal,
            scale=op.scale,
            dropout=op.dropout,
            sequence=op.sequence,
            **{"diff-mask": "diff_mask" in op.descs},
        )
        return [*options, spell_dims(*(desc.dims for desc in (op.query, op.key, op.value, op.mask) if desc))]

    def fill(self, op: Attention | AttentionBackward, rng: np.random.Generator) -> Arrays:
        """The dot products are exact, and spread over a few units once scaled, so that several keys count."""
        arrays = {name: integers(rng, op.descs[name], -4, 4) / 2 for name in ("query", "key", "value")}
        if op.mask:
            arrays["mask"] = integers(rng, op.mask, -2, 2)
        if op.state:
            arrays["state"] = rng.integers(-(2**31), 2**31, 2, np.int32)
        if isinstance(op, AttentionBackward):
            forward = Attention(op.query, op.key, op.value, op.mask, op.dst.dense(), op.state, **op.parameters)
            arrays["dst"] = reference(forward, arrays)["dst"]
            arrays["diff_dst"] = integers(rng, op.diff_dst, -4, 4) / 2
        return arrays

    def tolerance(self, op: AttentionOp, name: str, expected: np.ndarray) -> Tolerance:
        """An output is a mean of values from -2 to 2, which can cancel, so an error small beside those passes."""
        size = 2 * max(1, op.kept_factor)
        if name != "dst":  # a gradient's terms grow with the length of a value, and its sums with their number
            size *= max(math.sqrt(op.value.dims[-1]), largest(expected))
        return Tolerance(EPSILON[op.descs[name].dtype], absolute=size * 20 * EPSILON["f32"], max_zeros=0.9)

    def fpmath_error(self, op: AttentionOp, fpmath: str) -> float:
        """Each weight may be off by half a unit of the values' type, and the values are at most 2 in magnitude."""
        return EPSILON[op.value.dtype] if isinstance(op, Attention) and op.may_round_weights(fpmath) else 0.0

    def flops(self, op: AttentionOp) -> int:
        """Keys that a mask hides count too. The gradient has five products, one of which gives the scores again."""
        scores = math.prod(op.query.dims[:-1]) * op.key.dims[-2]
        if isinstance(op, AttentionBackward):
            return 2 * scores * (3 * op.key.dims[-1] + 2 * op.value.dims[-1])
        return 2 * scores * (op.key.dims[-1] + op.value.dims[-1])
