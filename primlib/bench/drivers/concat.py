"""--concat"""

from __future__ import annotations

from dataclasses import replace

from primlib.bench.driver import tensor
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.parse.options import AXIS, DDT, SDT, Option, Values, one_each, optional_tag, several, tag
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.concat import Concat


class ConcatDriver(ExactDriver):
    name, family = "concat", Concat
    example, tensors = "8x3x56:8x5x56", None
    options = (SDT, DDT, Option("stag", "abx", several(tag)), Option("dtag", "undef", optional_tag), AXIS)

    def op(self, problem: Problem, values: Values) -> Concat:
        tags = one_each(values, "stag", len(problem.tensors))
        op = Concat([tensor(dims, values["sdt"], own) for dims, own in zip(problem.tensors, tags)], axis=values["axis"])
        return replace(op, dst=tensor(op.dst.dims, values["ddt"], values["dtag"])) if values["dtag"] else op

    def spell(self, op: Concat) -> list[str]:
        tags = [spell_tag(desc) for desc in op.srcs]
        options = spell_options(sdt=op.srcs[0].dtype, ddt=op.dst.dtype, stag=tags, dtag=spell_tag(op.dst), axis=op.axis)
        return [*options, spell_dims(*(desc.dims for desc in op.srcs))]
