"""--conv and --deconv"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.drivers.layer import DIRECTION, LayerDriver
from primlib.bench.drivers.products import PRODUCT, SEMIRING
from primlib.bench.parse.options import MB, Option, Values, choice
from primlib.bench.parse.problems import Problem, parse_descriptor, spell_window
from primlib.bench.spelling import spell_options
from primlib.errors import InvalidArgument, Unimplemented
from primlib.op import Op
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward, ConvOp
from primlib.primitives.deconv import Deconv, DeconvBackwardData, DeconvBackwardWeights, DeconvForward


def _algorithm(prefix: str) -> Option:
    return Option("alg", "direct", choice(("direct", "wino", "auto"), prefix, winograd="wino"))


class _WindowDriver(LayerDriver):
    transposed = False

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {"g": 0, "oc": None}, "iokspd", self.transposed)

    def op(self, problem: Problem, values: Values) -> Op:
        g, ic, oc = (problem.keys[key] for key in ("g", "ic", "oc"))
        if g and (ic % g or oc % g):
            raise InvalidArgument(f"g is {g}; it must divide both ic, which is {ic}, and oc, which is {oc}")
        channels = (g, oc // g, ic // g) if g else (oc, ic)
        shapes = problem.image("i"), (*channels, *problem.spatial("k")), problem.image("o", "oc")
        algorithm = values["alg"].replace("wino", "winograd")
        return self.layer(values, shapes, **problem.window, algorithm=algorithm, **self.own_fields(values))

    def own_fields(self, values: Values) -> dict[str, Any]:
        return {}

    def spell(self, op: ConvOp | Deconv) -> list[str]:
        (mb, ic, *_), _, (_, oc, *_) = (op.descs[role].dims for role in op.roles)
        keys = {"g": op.groups if op.has_group_dim or op.groups > 1 else None, "mb": mb, "ic": ic, "oc": oc}
        return [*self.spell_layer(op), *spell_options(alg=op.algorithm), spell_window(keys, op.axes, self.transposed)]


class ConvDriver(_WindowDriver):
    name, family = "conv", ConvOp
    example = "g2mb8_ic16ih7_oc32kh3ph1"
    kinds = ConvForward, ConvBackwardData, ConvBackwardWeights
    options = (DIRECTION, *PRODUCT, _algorithm("convolution_"), SEMIRING, MB)

    def own_fields(self, values: Values) -> dict[str, Any]:
        if values["dir"].startswith("FWD"):
            return {"training": values["dir"] != "FWD_I", "semiring": values["semiring"]}
        if values["semiring"] != SEMIRING.default:
            raise Unimplemented(f"semiring is {values['semiring']}; gradients need the ordinary sum of products")
        return {}

    def tolerance(self, op: ConvOp, name: str, expected: np.ndarray) -> Tolerance:
        if name == "diff_src":
            return Tolerance(zeros=1 - 0.3 / math.prod(axis.stride for axis in op.axes))
        if name == "diff_bias":
            return Tolerance(zeros=0.2)
        return Tolerance(zeros=0.85 if any(axis.output > axis.input for axis in op.axes) else 0.7, ties=False)

    def flops(self, op: ConvOp) -> int:
        """Taps in the padding count."""
        pairs = math.prod(axis.output * axis.kernel for axis in op.axes)
        return 2 * op.batch * op.groups * op.group_inputs * op.group_outputs * pairs


class DeconvDriver(_WindowDriver):
    name, family, transposed = "deconv", Deconv, True
    example = "mb8_ic16ih7_oc32kh3sh2"
    kinds = DeconvForward, DeconvBackwardData, DeconvBackwardWeights
    options = (DIRECTION, *PRODUCT, _algorithm("deconvolution_"), MB)

    def tolerance(self, op: Deconv, name: str, expected: np.ndarray) -> Tolerance:
        if name == "dst":
            return Tolerance(zeros=max(0.85, 1 - 0.3 / math.prod(axis.stride for axis in op.axes)), ties=False)
        return Tolerance(zeros=0.2 if name == "diff_bias" else 0.7, ties=False)

    def flops(self, op: Deconv) -> int:
        """Products that the padding crops count."""
        src, weights, _ = (op.descs[role] for role in op.roles)
        return 2 * src.size // src.dims[1] * weights.size
