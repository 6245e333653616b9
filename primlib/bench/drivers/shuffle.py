"""--shuffle"""

from __future__ import annotations

from primlib.bench.driver import tensor
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.parse.options import AXIS, DIRECTION, DT, TAG, Option, Values, natural
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.shuffle import Shuffle, ShuffleBackward, ShuffleForward


class ShuffleDriver(ExactDriver):
    name, family = "shuffle", Shuffle
    example = "8x64x56x56"
    options = (DIRECTION, DT, TAG, Option("group", "1", natural), AXIS)

    def op(self, problem: Problem, values: Values) -> Shuffle:
        kind = ShuffleBackward if values["dir"] == "BWD_D" else ShuffleForward
        data = tensor(problem.tensors[0], values["dt"], values["tag"])
        return kind(data, group_size=values["group"], axis=values["axis"])

    def spell(self, op: Shuffle) -> list[str]:
        data, way = op.descs[op.arguments[0].name], "BWD_D" if isinstance(op, ShuffleBackward) else "FWD_D"
        options = spell_options(dir=way, dt=data.dtype, tag=spell_tag(data), group=op.group_size, axis=op.axis)
        return [*options, spell_dims(data.dims)]
