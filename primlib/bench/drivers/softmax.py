"""The driver --softmax. A problem is the dims of src."""

from __future__ import annotations

import math

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance, largest
from primlib.bench.check.data import Arrays, integers, nonzero_integers
from primlib.bench.check.reference import reference
from primlib.bench.driver import Driver, larger, small, typical, why_not_in_place
from primlib.bench.notation.options import DDT, DIRECTION, DTAG, INPLACE, MB, SDT, STAG, Option, Values, choice, natural
from primlib.bench.notation.problems import ParsedProblem, spell_dims
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward, SoftmaxOp


class SoftmaxDriver(Driver):
    name = "softmax"
    op_class = SoftmaxOp
    example = "8x1000"
    options = (
        DIRECTION,
        SDT,
        DDT,
        STAG,
        DTAG,
        Option("alg", "SOFTMAX", choice(("SOFTMAX", "LOGSOFTMAX"), "softmax_", accurate="SOFTMAX", log="LOGSOFTMAX")),
        Option("axis", "1", natural),
        MB,
        INPLACE,
    )
    samples = (
        typical("--sdt={dt} --ddt={dt} --stag={tag} --axis=1 {n}x{c}x{h}x{w}"),
        small("--dir=FWD_D,BWD_D 3x21 --dir=FWD_D 2x5x18"),
        larger("--dir=FWD_D,BWD_D --alg=SOFTMAX,LOGSOFTMAX 37x1031 2x19x264 1x70000"),
        larger("--dir=FWD_D,BWD_D 17x{n}", n=37),
    )

    def why_invalid(self, problem: ParsedProblem, values: Values) -> str:
        return why_not_in_place(values, (values["sdt"], values["ddt"]), (values["stag"], values["dtag"]))

    def op(self, problem: ParsedProblem, values: Values) -> SoftmaxOp:
        src = tensor(problem.tensors[0], values["sdt"], values["stag"])
        dst = tensor(problem.tensors[0], values["ddt"], values["dtag"])
        algorithm = "softmax" if values["alg"] == "SOFTMAX" else "log_softmax"
        if values["dir"] == "BWD_D":
            return SoftmaxBackward(dst, dst, src, axis=values["axis"], algorithm=algorithm)
        return SoftmaxForward(src, dst, axis=values["axis"], algorithm=algorithm)

    def spell(self, op: SoftmaxForward | SoftmaxBackward) -> list[str]:
        src = op.src if isinstance(op, SoftmaxForward) else op.diff_src
        options = spell_options(
            dir="FWD_D" if isinstance(op, SoftmaxForward) else "BWD_D",
            sdt=src.dtype,
            ddt=op.dst.dtype,
            stag=spell_tag(src),
            dtag=spell_tag(op.dst),
            alg="LOGSOFTMAX" if op.is_log else "SOFTMAX",
            axis=op.axis,
        )
        return [*options, spell_dims(src.dims)]

    def fill(self, op: SoftmaxForward | SoftmaxBackward, rng: np.random.Generator) -> Arrays:
        """Each row lies around 100 or -100, where `exp` overflows or vanishes unless the maximum is taken off."""
        plain = MemoryDesc(op.dst.dims)
        one_per_row = [1 if dim == op.axis else size for dim, size in enumerate(plain.dims)]
        is_unsigned = isinstance(op, SoftmaxForward) and op.src.dtype == "u8"
        levels = rng.choice([100, 200 if is_unsigned else -100], one_per_row).astype(np.int32)
        src = levels + integers(rng, plain, -3, 3)
        if not DTYPES[op.dst.dtype].is_float and src.size:  # one element of each row must round to 1
            length = plain.dims[op.axis]
            winners = rng.integers(length, size=levels.shape)
            np.put_along_axis(src, winners, levels + 3 + math.ceil(math.log(length)), op.axis)
        if isinstance(op, SoftmaxForward):
            return {"src": src}
        dst = reference(SoftmaxForward(plain, **op.parameters), {"src": src})["dst"]
        return {"dst": dst, "diff_dst": nonzero_integers(rng, op.diff_dst, 4)}

    def tolerance(self, op: SoftmaxOp, name: str, expected: np.ndarray) -> Tolerance:
        """A narrow output adds one rounding, and rounds most of a long row's probabilities to 0."""
        dtype = op.descs[name].dtype
        if dtype == "u8" and op.is_log:
            return Tolerance(max_zeros=1)
        if not DTYPES[dtype].is_float:
            return Tolerance(max_zeros=1 - 0.9 / max(2, expected.shape[op.axis]))
        unit = EPSILON["f32"] * (4 if name == "diff_src" else 1)
        relative = max(unit * (50 if op.is_log else 10), EPSILON[dtype])
        max_zeros = 0.99 if DTYPES[dtype].size == 1 else None
        return Tolerance(relative, unit * max(1, largest(expected)), max_zeros)
