"""The driver --reduction. A problem is SRC:DST, where DST has 1 for each dim that is reduced."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance
from primlib.bench.check.data import Arrays, integers, is_wide, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import DDT, DTAG, SDT, STAG, Option, Values, choice, number, sizes, unless_empty
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.dtypes import DTYPES
from primlib.primitives.reduction import ALGORITHMS, NORMS, Reduction

_RARE_TERMS = 6  # about this many terms of a row decide its result, where more would overflow or saturate


class ReductionDriver(Driver):
    name = "reduction"
    op_class = Reduction
    example = "8x64x49:8x64x1"
    tensor_count = 2
    options = (
        SDT,
        DDT,
        STAG,
        DTAG,
        Option("alg", "sum", choice(ALGORITHMS, "reduction_")),
        Option("p", "1", number),
        Option("eps", "0", number),
        Option("axes", "", unless_empty(sizes)),  # the problem cannot show that a dim of size 1 is reduced
    )
    samples = (
        typical("--sdt={dt} --ddt={dt} --stag={tag} --axes=0x2 {n}x{c}x{h}x{w}:1x{c}x1x{w}"),
        small("--attr-post-ops=sum 3x37:3x1 37x5:1x5 --alg=max 2x1500:1x1"),
        larger("--sdt=f32,f16 --alg=sum,max --attr-post-ops=sum 37x1028:37x1 1031x36:1x36 2x70001:1x1"),
        larger("{n}x37:1x37", n=9),
        small("--sdt=s8 --ddt=s64 {n}x17:1x17", n=3),
    )

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        is_integer = values["sdt"] in DTYPES and not DTYPES[values["sdt"]].is_float
        if values["alg"] in NORMS and (is_integer or values["p"] < 1):
            return "a norm of integers, or with p below 1"
        return ""

    def op(self, problem: ParsedProblem, values: Values) -> Reduction:
        src = tensor(problem.tensors[0], values["sdt"], values["stag"])
        dst = tensor(problem.tensors[1], values["ddt"], values["dtag"])
        return Reduction(src, dst, algorithm=values["alg"], axes=values["axes"], p=values["p"], epsilon=values["eps"])

    def spell(self, op: Reduction) -> list[str]:
        reduces_size_1 = any(op.src.dims[axis] == 1 for axis in op.axes)
        options = spell_options(
            sdt=op.src.dtype,
            ddt=op.dst.dtype,
            stag=spell_tag(op.src),
            dtag=spell_tag(op.dst),
            alg=op.algorithm,
            p=op.p,
            eps=op.epsilon,
            axes=spell_dims(op.axes) if reduces_size_1 else None,
        )
        return [*options, spell_dims(op.src.dims, op.dst.dims)]

    def fill(self, op: Reduction, rng: np.random.Generator) -> Arrays:
        """Sums and products are exact. A maximum or a minimum stands out from the rest of its row."""
        is_rare = rng.random(op.src.dims, np.float32) * op.count < _RARE_TERMS
        if op.algorithm == "mul":
            signs = nonzero_integers(rng, op.src, 1)
            is_doubled = is_rare & (integers(rng, op.src, 0, 1) > 0)
            src = np.where(is_doubled, 2 * signs, signs)
        elif op.algorithm in ("max", "min"):
            src = 60 + integers(rng, op.src, -4, 4)
            src += np.where(is_rare, integers(rng, op.src, -55, 55), 0)
        elif op.algorithm == "mean":
            src = integers(rng, op.src, -2, 12)
        else:
            src = nonzero_integers(rng, op.src, 8)
            would_saturate = not is_wide(op.dst) and not DTYPES[op.dst.dtype].is_float
            if would_saturate:
                src = np.where(is_rare, src, 0)
        return {"src": src}

    def tolerance(self, op: Reduction, name: str, expected: np.ndarray) -> Tolerance:
        """Only a mean and a norm round. OpenCL lets a division be off by 2.5 units in the last place."""
        epsilon = EPSILON[op.dst.dtype]
        if epsilon and op.algorithm in NORMS:
            return Tolerance(max(5 * EPSILON["f32"], epsilon))
        if epsilon and op.algorithm == "mean":
            return Tolerance(max(3 * EPSILON["f32"], epsilon))
        return Tolerance()
