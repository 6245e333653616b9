"""The driver --top-k, which benchdnn does not have. A problem is the dims of src."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import AXIS, DT, TAG, Option, Values, boolean, natural
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.top_k import TopK


def _count(text: str) -> int | None:
    return None if text == "all" else natural(text)


class TopKDriver(Driver):
    name = "top-k"
    op_class = TopK
    example = "1x49152"
    options = (DT, TAG, AXIS, Option("k", "1", _count), Option("largest", "true", boolean))
    samples = (
        typical("--dt={dt} --axis=4 --k=2 {n}x{c}x{h}x{w}x{oc}"),
        small("--k=5 {n}x301 {n}x40", n=1),
        small("--dt=s8 --k=3 --largest=false {n}x7x5"),
        larger("--dt=f32,f16 --k=1,40 3x49152"),
        larger("--k=all {n}x700"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> TopK:
        src = tensor(problem.tensors[0], values["dt"], values["tag"])
        return TopK(src, k=values["k"], axis=values["axis"], largest=values["largest"])

    def spell(self, op: TopK) -> list[str]:
        parameters = op.parameters | {"k": "all" if op.k is None else op.k}
        return [*spell_options(dt=op.src.dtype, tag=spell_tag(op.src), **parameters), spell_dims(op.src.dims)]

    def fill(self, op: TopK, rng: np.random.Generator) -> Arrays:
        """Integers, many of which are equal."""
        return {"src": nonzero_integers(rng, op.src, 100)}

    def tolerance(self, op: TopK, name: str, expected: np.ndarray) -> Tolerance:
        """In a short row, many indices are 0."""
        return Tolerance(max_zeros=1.0 if name == "indices" else None, allow_ties=False)
