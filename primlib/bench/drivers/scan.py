"""The driver --scan, for the cumulative sum, which benchdnn does not have. A problem is the dims of src."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.check.data import Arrays, nonzero_integers
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import AXIS, DDT, DTAG, SDT, STAG, Option, Values, boolean
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.scan import CumulativeSum


class ScanDriver(Driver):
    name = "scan"
    op_class = CumulativeSum
    example = "8x4096"
    options = (SDT, DDT, STAG, DTAG, AXIS, Option("exclusive", "false", boolean), Option("reverse", "false", boolean))
    samples = (
        typical("--sdt={dt} --ddt={dt} --stag={tag} {n}x{c}x{h}x{w}"),
        small("{n}x37x19 {n}x1031 {n}x3x7"),
        small("--sdt=u8 --ddt=s32 --exclusive=true --reverse=true 3x37x19 2x1031"),
        larger("--sdt=f32,f16 --reverse=false,true 1x140001 2x4099x37"),
    )

    def op(self, problem: ParsedProblem, values: Values) -> CumulativeSum:
        src = tensor(problem.tensors[0], values["sdt"], values["stag"])
        dst = tensor(problem.tensors[0], values["ddt"], values["dtag"])
        return CumulativeSum(src, dst, axis=values["axis"], exclusive=values["exclusive"], reverse=values["reverse"])

    def spell(self, op: CumulativeSum) -> list[str]:
        tensors = {"sdt": op.src.dtype, "ddt": op.dst.dtype, "stag": spell_tag(op.src), "dtag": spell_tag(op.dst)}
        return [*spell_options(**tensors, **op.parameters), spell_dims(op.src.dims)]

    def fill(self, op: CumulativeSum, rng: np.random.Generator) -> Arrays:
        """Small integers of both signs, whose sums are exact in any order."""
        return {"src": nonzero_integers(rng, op.src, 8)}

    def tolerance(self, op: CumulativeSum, name: str, expected: np.ndarray) -> Tolerance:
        """An exclusive sum starts each row with a zero."""
        return Tolerance(max_zeros=0.75, allow_ties=False)
