"""The driver --scatter, which benchdnn does not have. A problem is SRC:INDICES."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, integers
from primlib.bench.driver import larger, small, typical
from primlib.bench.drivers.exact import ExactDriver, exact_and_sparse
from primlib.bench.notation.options import DT, INPLACE, TAG, Option, Values, choice, integer
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.layout import MemoryDesc
from primlib.primitives.gather import MERGES, Scatter


class ScatterDriver(ExactDriver):
    name = "scatter"
    op_class = Scatter
    example = "100x64:8x1"
    tensor_count = 2
    options = (DT, TAG, Option("axis", "0", integer), Option("alg", "replace", choice(tuple(MERGES))), INPLACE)
    samples = (
        typical("--dt={dt} --axis=1 {n}x{c}x{h}x{w}:1x3x1x1"),
        small("--alg=replace,max 5x12:9x1"),
        small("--alg=sum 7x4:260x1"),
        larger("--alg=sum --inplace=false,true 300x20:700x1"),
        larger("--dt=f16 {n}x20:{n}x1", n=7),
    )

    def op(self, problem: ParsedProblem, values: Values) -> Scatter:
        data_dims, index_dims = problem.tensors
        src = tensor(data_dims, values["dt"], values["tag"])
        return Scatter(src, MemoryDesc(index_dims, "s32"), axis=values["axis"], algorithm=values["alg"])

    def spell(self, op: Scatter) -> list[str]:
        options = spell_options(dt=op.src.dtype, tag=spell_tag(op.src), axis=op.axis, alg=op.algorithm)
        return [*options, spell_dims(op.src.dims, op.indices.dims)]

    def fill(self, op: Scatter, rng: np.random.Generator) -> Arrays:
        """A few indices are out of range."""
        return super().fill(op, rng) | {"indices": integers(rng, op.indices, -1, op.src.dims[op.axis])}

    def tolerance(self, op: Scatter, name: str, expected: np.ndarray) -> Tolerance:
        return exact_and_sparse(expected)
