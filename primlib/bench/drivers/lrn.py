"""--lrn"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import EPSILON, Tolerance, largest
from primlib.bench.data import Arrays, integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.parse.options import DIRECTION, DT, MB, TAG, Option, Values, abbreviation, fields, natural
from primlib.bench.parse.problems import Problem, parse_descriptor, spell_descriptor
from primlib.bench.run.reference import reference
from primlib.bench.spelling import spell_options, spell_tag
from primlib.primitives.lrn import Lrn, LrnBackward, LrnForward

_ALGORITHMS = {"ACROSS": "across_channels", "WITHIN": "within_channel"}


class LrnDriver(Driver):
    name, family = "lrn", Lrn
    example = "ic96ih55ls5alpha1e-4beta0.75k1"
    options = (
        DIRECTION,
        DT,
        TAG,
        Option("alg", "ACROSS", abbreviation(_ALGORITHMS, "lrn_")),
        Option("window", "", lambda text: fields(natural, 2)(text) if text else None),
        MB,
    )

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {"ls": 5, "alpha": 1 / 8192, "beta": 0.75, "k": 1.0}, "i")

    def op(self, problem: Problem, values: Values) -> Lrn:
        keys = problem.keys
        src = tensor(problem.image("i"), values["dt"], values["tag"])
        parameters = {key: keys[key] for key in ("alpha", "beta", "k")}
        parameters |= {"algorithm": _ALGORITHMS[values["alg"]], "local_size": keys["ls"], "window": values["window"]}
        if values["dir"] == "BWD_D":
            return LrnBackward(src, src, **parameters)
        return LrnForward(src, training=values["dir"] == "FWD_D", **parameters)

    def spell(self, op: LrnForward | LrnBackward) -> list[str]:
        direction = ("FWD_D" if op.training else "FWD_I") if isinstance(op, LrnForward) else "BWD_D"
        window = None if op.window == ((op.local_size - 1) // 2,) * 2 else op.window
        options = spell_options(dir=direction, dt=op.src.dtype, tag=spell_tag(op.src), alg=op.algorithm, window=window)
        keys = {"mb": op.src.dims[0], "ic": op.src.dims[1], "ls": op.local_size}
        keys |= {key: op.parameters[key] for key in ("alpha", "beta", "k")}
        return [*options, spell_descriptor(keys, i=op.src.dims[2:])]

    def fill(self, op: LrnForward | LrnBackward, rng: np.random.Generator) -> Arrays:
        arrays = {"src": integers(rng, op.src, -8, 7)}
        if isinstance(op, LrnForward):
            return arrays
        workspace = reference(LrnForward(op.src, training=True, **op.parameters), arrays)["workspace"]
        return arrays | {"workspace": workspace, "diff_dst": integers(rng, op.diff_dst, -8, 7)}

    def tolerance(self, op: Lrn, name: str, expected: np.ndarray) -> Tolerance:
        """The sums are in f32, so a 16-bit output adds one rounding. The two terms of the gradient can cancel."""
        summed = 3 * EPSILON["f32"] * op.local_size ** len(op.window_dims)
        absolute = summed * largest(expected) if name == "diff_src" else 0
        return Tolerance(max(summed, EPSILON[op.descs[name].dtype]), absolute)
