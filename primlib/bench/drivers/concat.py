"""The driver --concat. A problem has the dims of each source."""

from __future__ import annotations

from dataclasses import replace

from primlib.bench.driver import larger, small, typical
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.notation.options import AXIS, DDT, SDT, Option, Values, one_each, optional_tag, several, tag
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.concat import Concat


class ConcatDriver(ExactDriver):
    name = "concat"
    op_class = Concat
    example = "8x3x56:8x5x56"
    tensor_count = None
    options = (SDT, DDT, Option("stag", "abx", several(tag)), Option("dtag", "undef", optional_tag), AXIS)
    samples = (
        typical("--sdt={dt} --stag={tag} {n}x{c}x{h}x{w}:{n}x{oc}x{h}x{w}"),
        small("--stag=axb --attr-scales=msrc1:common:2 2x8x3:2x12x3:2x0x3:2x4x3"),
        larger("--stag=axb 2x8x3:2x12x3:2x4x3"),
        small("--stag=aBx8b {n}x11x3:{n}x6x3"),
        larger("{n}x8x4:{n}x12x4"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Concat:
        tags = one_each(values, "stag", len(problem.tensors))
        sources = [tensor(dims, values["sdt"], layout) for dims, layout in zip(problem.tensors, tags)]
        op = Concat(sources, axis=values["axis"])
        if values["dtag"]:
            return replace(op, dst=tensor(op.dst.dims, values["ddt"], values["dtag"]))
        return op

    def spell(self, op: Concat) -> list[str]:
        tags = [spell_tag(desc) for desc in op.srcs]
        options = spell_options(sdt=op.srcs[0].dtype, ddt=op.dst.dtype, stag=tags, dtag=spell_tag(op.dst), axis=op.axis)
        return [*options, spell_dims(*(desc.dims for desc in op.srcs))]
