"""--gather"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays, integers
from primlib.bench.driver import tensor
from primlib.bench.drivers.exact import ExactDriver
from primlib.bench.parse.options import DIRECTION, DT, TAG, Option, Values, integer
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.layout import MemoryDesc
from primlib.primitives.gather import Gather, GatherBackward, Indexed


class GatherDriver(ExactDriver):
    """A problem is SRC:INDICES."""

    name, family = "gather", Indexed
    example, tensors = "100x64:8x1", 2
    options = (DIRECTION, DT, TAG, Option("axis", "0", integer))

    def op(self, problem: Problem, values: Values) -> Indexed:
        data, indices = problem.tensors
        kind = GatherBackward if values["dir"] == "BWD_D" else Gather
        return kind(tensor(data, values["dt"], values["tag"]), MemoryDesc(indices, "s32"), axis=values["axis"])

    def spell(self, op: Indexed) -> list[str]:
        (data, indices, _), way = op.descs.values(), "BWD_D" if isinstance(op, GatherBackward) else "FWD_D"
        options = spell_options(dir=way, dt=data.dtype, tag=spell_tag(data), axis=op.axis)
        return [*options, spell_dims(data.dims, indices.dims)]

    def fill(self, op: Indexed, rng: np.random.Generator) -> Arrays:
        """A few indices are out of range."""
        data, indices, _ = op.descs.values()
        return super().fill(op, rng) | {"indices": integers(rng, indices, -1, data.dims[op.axis])}

    def tolerance(self, op: Indexed, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(zeros=1 - 1 / max(1, expected.size), ties=False)
