"""The driver --gather, which benchdnn does not have. A problem is SRC:INDICES."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, integers
from primlib.bench.driver import larger, small, typical
from primlib.bench.drivers.exact import ExactDriver, exact_and_sparse
from primlib.bench.notation.options import DIRECTION, DT, TAG, Option, Values, integer, optional_dtype
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.layout import MemoryDesc
from primlib.primitives.gather import Gather, GatherBackward, Gathering


class GatherDriver(ExactDriver):
    name = "gather"
    op_class = Gathering
    example = "100x64:8x1"
    tensor_count = 2
    options = (DIRECTION, DT, TAG, Option("axis", "0", integer), Option("ddt", "undef", optional_dtype))
    samples = (
        typical("--dt={dt} --axis=1 {n}x{c}x{h}x{w}:1x3x1x1"),
        small("--dir=FWD_D,BWD_D --dt=f16 5x12:9x1"),
        small("--dt=u4 --axis=1 --attr-scales=src:3:f16:8x1 --attr-zero-points=src:3:u4:8x1 20x{n}:1x9", n=37),
        larger("--dir=FWD_D,BWD_D --dt=f32,f16 50x12:90x1"),
        larger("--dir=FWD_D,BWD_D --dt=f16 {n}x20:{n}x1", n=7),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Gathering:
        data_dims, index_dims = problem.tensors
        kind = GatherBackward if values["dir"] == "BWD_D" else Gather
        data, indices = tensor(data_dims, values["dt"], values["tag"]), MemoryDesc(index_dims, "s32")
        op = kind(data, indices, axis=values["axis"])
        if values["ddt"] is None:
            return op
        *_, gathered = op.descs.values()
        return kind(data, indices, tensor(gathered.dims, values["ddt"], "any"), axis=values["axis"])

    def spell(self, op: Gathering) -> list[str]:
        data, indices, gathered = op.descs.values()
        ddt = None if gathered.dtype == data.dtype else gathered.dtype
        direction = "BWD_D" if isinstance(op, GatherBackward) else "FWD_D"
        options = spell_options(dir=direction, dt=data.dtype, tag=spell_tag(data), axis=op.axis, ddt=ddt)
        return [*options, spell_dims(data.dims, indices.dims)]

    def fill(self, op: Gathering, rng: np.random.Generator) -> Arrays:
        """A few indices are out of range."""
        data, indices, _ = op.descs.values()
        arrays = super().fill(op, rng)
        arrays["indices"] = integers(rng, indices, -1, data.dims[op.axis])
        return arrays

    def tolerance(self, op: Gathering, name: str, expected: np.ndarray) -> Tolerance:
        return exact_and_sparse(expected)
