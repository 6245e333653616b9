"""The driver --lrn. A problem is a descriptor of the images, with the local size `ls`, `alpha`, `beta` and `k`."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import EPSILON, Tolerance, largest
from primlib.bench.check.data import Arrays, integers
from primlib.bench.check.reference import reference
from primlib.bench.driver import Driver, larger, small, typical
from primlib.bench.notation.options import (
    DIRECTION,
    DT,
    MB,
    TAG,
    Option,
    Values,
    abbreviation,
    fields,
    natural,
    unless_empty,
)
from primlib.bench.notation.problems import ParsedProblem, parse_descriptor, spell_descriptor
from primlib.bench.notation.spelling import spell_options, spell_tag
from primlib.bench.notation.tensors import tensor
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward

_ALGORITHMS = {"ACROSS": "across_channels", "WITHIN": "within_channel"}


class LrnDriver(Driver):
    name = "lrn"
    op_class = Lrn
    example = "ic96ih55ls5alpha1e-4beta0.75k1"
    options = (
        DIRECTION,
        DT,
        TAG,
        Option("alg", "ACROSS", abbreviation(_ALGORITHMS, "lrn_")),
        Option("window", "", unless_empty(fields(natural, 2))),  # BEFORE:AFTER
        MB,
    )
    samples = (
        typical("--dt={dt} --tag={tag} mb{n}ic{c}ih{h}iw{w}"),
        small("--dir=FWD_D,BWD_D --tag=abx,axb mb{n}ic8ih4", n=1),
        small("--dir=FWD_D,BWD_D --tag=abx,axb mb2ic7ih3 --alg=WITHIN mb1ic4ih4ls3"),
        larger("--dir=FWD_D,BWD_D --tag=abx,axb --alg=ACROSS,WITHIN mb3ic20ih6 mb2ic19ih5ls3beta0.6"),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        return parse_descriptor(text, mb, {"ls": 5, "alpha": 1 / 8192, "beta": 0.75, "k": 1.0}, "i")

    def op(self, problem: ParsedProblem, values: Values) -> Lrn:
        src = tensor(problem.image("i"), values["dt"], values["tag"])
        parameters = {
            "algorithm": _ALGORITHMS[values["alg"]],
            "local_size": problem.keys["ls"],
            "alpha": problem.keys["alpha"],
            "beta": problem.keys["beta"],
            "k": problem.keys["k"],
            "window": values["window"],
        }
        if values["dir"] == "BWD_D":
            return LrnBackward(src, src, **parameters)
        return LrnForward(src, training=values["dir"] == "FWD_D", **parameters)

    def spell(self, op: LrnForward | LrnBackward) -> list[str]:
        direction = "BWD_D"
        if isinstance(op, LrnForward):
            direction = "FWD_D" if op.training else "FWD_I"
        default_reach = (op.local_size - 1) // 2
        window = None if op.window == (default_reach, default_reach) else op.window
        options = spell_options(dir=direction, dt=op.src.dtype, tag=spell_tag(op.src), alg=op.algorithm, window=window)
        mb, ic, *spatial = op.src.dims
        keys = {"mb": mb, "ic": ic, "ls": op.local_size, "alpha": op.alpha, "beta": op.beta, "k": op.k}
        return [*options, spell_descriptor(keys, i=spatial)]

    def fill(self, op: LrnForward | LrnBackward, rng: np.random.Generator) -> Arrays:
        arrays = {"src": integers(rng, op.src, -8, 7)}
        if isinstance(op, LrnBackward):
            forward = LrnForward(op.src, training=True, **op.parameters)
            arrays["workspace"] = reference(forward, arrays)["workspace"]
            arrays["diff_dst"] = integers(rng, op.diff_dst, -8, 7)
        return arrays

    def tolerance(self, op: Lrn, name: str, expected: np.ndarray) -> Tolerance:
        """The sums are in f32, so a 16-bit output adds one rounding. The two terms of the gradient can cancel."""
        sum_error = 3 * EPSILON["f32"] * op.local_size ** len(op.window_dims)
        absolute = sum_error * largest(expected) if name == "diff_src" else 0
        return Tolerance(max(sum_error, EPSILON[op.descs[name].dtype]), absolute)
