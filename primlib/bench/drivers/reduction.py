"""--reduction"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance
from primlib.bench.data import DIGITS, Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.parse.options import DDT, DTAG, SDT, STAG, Option, Values, choice, number, sizes
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.spelling import spell_options, spell_tag
from primlib.dtypes import DTYPES
from primlib.primitives.reduction import ALGORITHMS, NORMS, Reduction

_FEW = 6  # terms of a row that matter, where more would overflow or saturate


class ReductionDriver(Driver):
    name, family = "reduction", Reduction
    example, tensors = "8x64x49:8x64x1", 2
    options = (
        SDT,
        DDT,
        STAG,
        DTAG,
        Option("alg", "sum", choice(ALGORITHMS, "reduction_")),
        Option("p", "1", number),
        Option("eps", "0", number),
        Option("axes", "", lambda text: sizes(text) if text else None),  # for axes of size 1
    )

    def invalid(self, problem: Problem, values: Values) -> str:
        is_integer = values["sdt"] in DTYPES and not DTYPES[values["sdt"]].is_float
        is_invalid = values["alg"] in NORMS and (is_integer or values["p"] < 1)
        return "a norm of integers, or with p below 1" if is_invalid else ""

    def op(self, problem: Problem, values: Values) -> Reduction:
        src = tensor(problem.tensors[0], values["sdt"], values["stag"])
        dst = tensor(problem.tensors[1], values["ddt"], values["dtag"])
        return Reduction(src, dst, algorithm=values["alg"], axes=values["axes"], p=values["p"], epsilon=values["eps"])

    def spell(self, op: Reduction) -> list[str]:
        axes = spell_dims(op.axes) if any(op.src.dims[axis] == 1 for axis in op.axes) else None
        tensors = spell_options(sdt=op.src.dtype, ddt=op.dst.dtype, stag=spell_tag(op.src), dtag=spell_tag(op.dst))
        options = spell_options(alg=op.algorithm, p=op.p, eps=op.epsilon, axes=axes)
        return [*tensors, *options, spell_dims(op.src.dims, op.dst.dims)]

    def fill(self, op: Reduction, rng: np.random.Generator) -> Arrays:
        """Sums and products are exact. A maximum or a minimum stands out from the rest of its row."""
        is_rare = rng.random(op.src.dims, np.float32) * op.count < _FEW
        if op.algorithm == "mul":
            return {"src": nonzero_integers(rng, op.src, 1) * (1 + (is_rare & (integers(rng, op.src, 0, 1) > 0)))}
        if op.algorithm in ("max", "min"):
            return {"src": 60 + integers(rng, op.src, -4, 4) + is_rare * integers(rng, op.src, -55, 55)}
        if op.algorithm == "mean":
            return {"src": integers(rng, op.src, -2, 12)}
        saturates = DIGITS[op.dst.dtype] < 24 and not DTYPES[op.dst.dtype].is_float
        return {"src": nonzero_integers(rng, op.src, 8) * (is_rare if saturates else 1)}

    def tolerance(self, op: Reduction, name: str, expected: np.ndarray) -> Tolerance:
        """OpenCL lets a division be off by 2.5 units."""
        units, epsilon = 5 if op.algorithm in NORMS else 3 if op.algorithm == "mean" else 0, EPSILON[op.dst.dtype]
        return Tolerance(max(units * EPSILON["f32"], epsilon) if units and epsilon else 0)
