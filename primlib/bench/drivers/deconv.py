"""--deconv"""

from __future__ import annotations

import math

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.drivers.layer import DIRECTION, LayerDriver
from primlib.bench.options import MB, PRODUCT, Option, Values, choice
from primlib.bench.problems import Problem, parse_descriptor, spell_window
from primlib.bench.spelling import spell_options
from primlib.errors import InvalidArgument
from primlib.op import Op
from primlib.primitives.deconv import Deconv, DeconvBackwardData, DeconvBackwardWeights, DeconvForward


class DeconvDriver(LayerDriver):
    name, family = "deconv", Deconv
    kinds = DeconvForward, DeconvBackwardData, DeconvBackwardWeights
    options = (
        DIRECTION,
        *PRODUCT,
        Option("alg", "direct", choice(("direct", "wino", "auto"), "deconvolution_", winograd="wino")),
        MB,
    )

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {"g": 0, "oc": None}, "iokspd", transposed=True)

    def op(self, problem: Problem, values: Values) -> Op:
        g, mb, ic, oc = (problem.keys[key] for key in ("g", "mb", "ic", "oc"))
        if g and (ic % g or oc % g):
            raise InvalidArgument(f"g is {g}; it must divide both ic, which is {ic}, and oc, which is {oc}")
        leading = (mb, ic), (g, oc // g, ic // g) if g else (oc, ic), (mb, oc)
        shapes = [(*dims, *problem.spatial(letter)) for dims, letter in zip(leading, "iko")]
        return self.layer(values, shapes, **problem.window, algorithm=values["alg"].replace("wino", "winograd"))

    def spell(self, op: Deconv) -> list[str]:
        (mb, ic, *_), _, (_, oc, *_) = (op.descs[role].dims for role in op.roles)
        keys = {"g": op.groups if op.has_group_dim or op.groups > 1 else None, "mb": mb, "ic": ic, "oc": oc}
        return [*self.spell_layer(op), *spell_options(alg=op.algorithm), spell_window(keys, op.axes, transposed=True)]

    def tolerance(self, op: Deconv, name: str, expected: np.ndarray) -> Tolerance:
        if name == "dst":
            return Tolerance(zeros=max(0.85, 1 - 0.3 / math.prod(axis.stride for axis in op.axes)), ties=False)
        return Tolerance(zeros=0.2 if name == "diff_bias" else 0.7, ties=False)

    def flops(self, op: Deconv) -> int:
        """Products that the padding crops count."""
        src, weights, _ = (op.descs[role] for role in op.roles)
        return 2 * src.size // src.dims[1] * weights.size
