"""--softmax"""

from __future__ import annotations

import math

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance, largest
from primlib.bench.data import Arrays, integers, nonzero_integers
from primlib.bench.driver import Driver, in_place_fault, tensor
from primlib.bench.parse.options import DDT, DIRECTION, DTAG, INPLACE, MB, SDT, STAG, Option, Values, choice, natural
from primlib.bench.parse.problems import Problem, spell_dims
from primlib.bench.run.reference import reference
from primlib.bench.spelling import spell_options, spell_tag
from primlib.dtypes import DTYPES
from primlib.layout import MemoryDesc
from primlib.primitives.axis import with_size
from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward, SoftmaxOp


class SoftmaxDriver(Driver):
    name, family = "softmax", SoftmaxOp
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

    def invalid(self, problem: Problem, values: Values) -> str:
        return in_place_fault(values, (values["sdt"], values["ddt"]), (values["stag"], values["dtag"]))

    def op(self, problem: Problem, values: Values) -> SoftmaxOp:
        src, dst = (tensor(problem.tensors[0], values[f"{side}dt"], values[f"{side}tag"]) for side in "sd")
        algorithm = "softmax" if values["alg"] == "SOFTMAX" else "log_softmax"
        if values["dir"] == "BWD_D":
            return SoftmaxBackward(dst, dst, src, axis=values["axis"], algorithm=algorithm)
        return SoftmaxForward(src, dst, axis=values["axis"], algorithm=algorithm)

    def spell(self, op: SoftmaxForward | SoftmaxBackward) -> list[str]:
        direction, src = ("FWD_D", op.src) if isinstance(op, SoftmaxForward) else ("BWD_D", op.diff_src)
        tensors = spell_options(sdt=src.dtype, ddt=op.dst.dtype, stag=spell_tag(src), dtag=spell_tag(op.dst))
        options = spell_options(dir=direction, alg="LOGSOFTMAX" if op.is_log else "SOFTMAX", axis=op.axis)
        return [*tensors, *options, spell_dims(src.dims)]

    def fill(self, op: SoftmaxForward | SoftmaxBackward, rng: np.random.Generator) -> Arrays:
        """Each row lies around 100 or -100, where `exp` overflows or vanishes unless the maximum is taken off."""
        plain = MemoryDesc(op.dst.dims)
        is_unsigned = isinstance(op, SoftmaxForward) and op.src.dtype == "u8"
        levels = rng.choice([100, 200 if is_unsigned else -100], with_size(plain.dims, op.axis, 1)).astype(np.int32)
        src = levels + integers(rng, plain, -3, 3)
        if not DTYPES[op.dst.dtype].is_float and src.size:  # one element of each row must round to 1
            length = plain.dims[op.axis]
            winners = rng.integers(length, size=levels.shape)
            np.put_along_axis(src, winners, levels + 3 + math.ceil(math.log(length)), op.axis)
        if isinstance(op, SoftmaxForward):
            return {"src": src}
        forward = reference(SoftmaxForward(plain, **op.parameters), {"src": src})
        return forward | {"diff_dst": nonzero_integers(rng, op.diff_dst, 4)}

    def tolerance(self, op: SoftmaxOp, name: str, expected: np.ndarray) -> Tolerance:
        """A narrow output adds one rounding, and loses most of a long row's probabilities."""
        dtype, backward = op.descs[name].dtype, 4 if name == "diff_src" else 1
        if not DTYPES[dtype].is_float:
            return Tolerance(zeros=1 if op.is_log and dtype == "u8" else 1 - 0.9 / max(2, expected.shape[op.axis]))
        threshold = max(10 * (5 if op.is_log else 1) * backward * EPSILON["f32"], EPSILON[dtype])
        zeros = 0.99 if DTYPES[dtype].size == 1 else None
        return Tolerance(threshold, backward * EPSILON["f32"] * max(1, largest(expected)), zeros)
