"""The driver --shuffle. A problem is the dims of src."""

from __future__ import annotations

from primlib.bench.driver import small, typical
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.notation.options import AXIS, DIRECTION, DT, TAG, Option, Values, natural
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.shuffle import Shuffle, ShuffleBackward, ShuffleForward


class ShuffleDriver(ExactDriver):
    name = "shuffle"
    op_class = Shuffle
    example = "8x64x56x56"
    options = (DIRECTION, DT, TAG, Option("group", "1", natural), AXIS)
    samples = (
        typical("--dt={dt} --tag={tag} --group=2 {n}x{c}x{h}x{w}"),
        small("--dir=FWD_D,BWD_D --group=2 {n}x6x12"),
        small("--dir=FWD_D,BWD_D --tag=axb --group=3 {n}x18x5"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Shuffle:
        kind = ShuffleBackward if values["dir"] == "BWD_D" else ShuffleForward
        data = tensor(problem.tensors[0], values["dt"], values["tag"])
        return kind(data, group_size=values["group"], axis=values["axis"])

    def spell(self, op: Shuffle) -> list[str]:
        data, _ = op.descs.values()
        direction = "BWD_D" if isinstance(op, ShuffleBackward) else "FWD_D"
        options = spell_options(dir=direction, dt=data.dtype, tag=spell_tag(data), group=op.group_size, axis=op.axis)
        return [*options, spell_dims(data.dims)]
