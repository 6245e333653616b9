"""--conv"""

from __future__ import annotations

import math

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.drivers.layer import DIRECTION, LayerDriver
from primlib.bench.options import MB, PRODUCT, Option, Values, choice
from primlib.bench.problems import Problem, parse_descriptor, spell_window
from primlib.bench.products import SEMIRING
from primlib.bench.spelling import spell_options
from primlib.errors import InvalidArgument, Unimplemented
from primlib.op import Op
from primlib.primitives.conv import Conv, ConvBackwardData, ConvBackwardWeights, ConvForward


class ConvDriver(LayerDriver):
    kinds = ConvForward, ConvBackwardData, ConvBackwardWeights
    name, family = "conv", Conv
    options = (
        DIRECTION,
        *PRODUCT,
        Option("alg", "direct", choice(("direct", "wino", "auto"), "convolution_", winograd="wino")),
        SEMIRING,
        MB,
    )

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {"g": 0, "oc": None}, "iokspd")

    def op(self, problem: Problem, values: Values) -> Op:
        g, mb, ic, oc = (problem.keys[key] for key in ("g", "mb", "ic", "oc"))
        if g and (ic % g or oc % g):
            raise InvalidArgument(f"g is {g}; it must divide both ic, which is {ic}, and oc, which is {oc}")
        channels = (g, oc // g, ic // g) if g else (oc, ic)
        shapes = (mb, ic, *problem.spatial("i")), (*channels, *problem.spatial("k")), (mb, oc, *problem.spatial("o"))
        parameters = {**problem.window, "algorithm": values["alg"].replace("wino", "winograd")}
        if values["dir"].startswith("FWD"):
            parameters |= {"training": values["dir"] != "FWD_I", "semiring": values["semiring"]}
        elif values["semiring"] != SEMIRING.default:
            raise Unimplemented(f"semiring is {values['semiring']}; gradients need the ordinary sum of products")
        return self.layer(values, shapes, **parameters)

    def spell(self, op: Conv) -> list[str]:
        src, _, dst = (op.descs[role].dims for role in op.roles)
        keys = {
            "g": op.groups if op.has_group_dim or op.groups > 1 else None,
            "mb": op.batch,
            "ic": src[1],
            "oc": dst[1],
        }
        return [*self.spell_layer(op), *spell_options(alg=op.algorithm), spell_window(keys, op.axes)]

    def tolerance(self, op: Conv, name: str, expected: np.ndarray) -> Tolerance:
        if name == "diff_src":
            return Tolerance(zeros=1 - 0.3 / math.prod(axis.stride for axis in op.axes))
        if name == "diff_bias":
            return Tolerance(zeros=0.2)
        return Tolerance(zeros=0.85 if any(axis.output > axis.input for axis in op.axes) else 0.7, ties=False)

    def flops(self, op: Conv) -> int:
        """Taps in the padding count."""
        pairs = math.prod(axis.output * axis.kernel for axis in op.axes)
        return 2 * op.batch * op.groups * op.group_inputs * op.group_outputs * pairs
