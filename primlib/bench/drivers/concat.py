"""--concat"""

from __future__ import annotations

from dataclasses import replace

from primlib.bench.driver import tensor
from primlib.bench.drivers.exact import AXIS, ExactDriver
from primlib.bench.options import (
    Option,
    Values,
    dtype,
    one_each,
    optional_tag,
    several,
    tag,
)
from primlib.bench.problems import Problem, parse_dims, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.concat import Concat


class ConcatDriver(ExactDriver):
    name, family = "concat", Concat
    options = (
        Option("sdt", "f32", dtype),
        Option("ddt", "f32", dtype),
        Option("stag", "abx", several(tag)),
        Option("dtag", "undef", optional_tag),
        AXIS,
    )

    def parse(self, text: str, mb: int) -> Problem:
        return parse_dims(text, mb, None)

    def op(self, problem: Problem, values: Values) -> Concat:
        tags = one_each(values, "stag", len(problem.tensors))
        op = Concat([tensor(dims, values["sdt"], own) for dims, own in zip(problem.tensors, tags)], axis=values["axis"])
        return replace(op, dst=tensor(op.dst.dims, values["ddt"], values["dtag"])) if values["dtag"] else op

    def spell(self, op: Concat) -> list[str]:
        tags = [spell_tag(desc) for desc in op.srcs]
        options = spell_options(sdt=op.srcs[0].dtype, ddt=op.dst.dtype, stag=tags, dtag=spell_tag(op.dst), axis=op.axis)
        return [*options, spell_dims(*(desc.dims for desc in op.srcs))]
