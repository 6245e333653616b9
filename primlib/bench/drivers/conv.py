"""--conv"""

from __future__ import annotations

import math

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.data import Arrays, factors, integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.options import MB, PRODUCT, Option, Values, choice
from primlib.bench.problems import Problem, parse_descriptor, spell_window
from primlib.bench.products import SEMIRING, spell_product
from primlib.bench.spelling import spell_options
from primlib.errors import InvalidArgument, Unimplemented
from primlib.primitives.conv import Conv, ConvBackwardData, ConvBackwardWeights, ConvForward


class ConvDriver(Driver):
    name, family = "conv", Conv
    options = (
        Option("dir", "FWD_B", choice(("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB"))),
        *PRODUCT,
        Option("alg", "direct", choice(("direct", "wino", "auto"), "convolution_", winograd="wino")),
        SEMIRING,
        MB,
    )

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {"g": 0, "oc": None}, "iokspd")

    def op(self, problem: Problem, values: Values) -> Conv:
        g, mb, ic, oc = (problem.keys[key] for key in ("g", "mb", "ic", "oc"))
        if g and (ic % g or oc % g):
            raise InvalidArgument(f"g is {g}; it must divide both ic, which is {ic}, and oc, which is {oc}")
        direction, (src_type, weights_type, dst_type) = values["dir"], values["dt"]
        channels = (g, oc // g, ic // g) if g else (oc, ic)
        src = tensor((mb, ic, *problem.spatial("i")), src_type, values["stag"])
        weights = tensor((*channels, *problem.spatial("k")), weights_type, values["wtag"])
        dst = tensor((mb, oc, *problem.spatial("o")), dst_type, values["dtag"])
        bias_type = "f32" if direction.endswith("B") else values["bia-dt"]
        bias = tensor((oc,), bias_type, "any") if bias_type else None
        parameters = {**problem.window, "algorithm": values["alg"].replace("wino", "winograd")}
        if direction.startswith("BWD") and values["semiring"] != SEMIRING.default:
            raise Unimplemented(f"semiring is {values['semiring']}; gradients need the ordinary sum of products")
        if direction == "BWD_D":
            return ConvBackwardData(src, weights, dst, **parameters)
        if direction.startswith("BWD_W"):
            return ConvBackwardWeights(src, weights, dst, bias, **parameters)
        return ConvForward(
            src, weights, bias, dst, training=direction != "FWD_I", semiring=values["semiring"], **parameters
        )

    def spell(self, op: Conv) -> list[str]:
        descs, (src, weights, dst) = op.descs, (op.descs[role] for role in op.roles)
        direction = {"diff_src": "BWD_D", "diff_weights": "BWD_W"}.get(op.outputs[0].name)
        direction = direction or ("FWD_D" if op.parameters["training"] else "FWD_I")
        options = spell_product(
            src, weights, dst, descs.get("bias") or descs.get("diff_bias"), op.parameters.get("semiring")
        )
        keys = {
            "g": op.groups if op.has_group_dim or op.groups > 1 else None,
            "mb": op.batch,
            "ic": src.dims[1],
            "oc": dst.dims[1],
        }
        return [*spell_options(dir=direction, alg=op.algorithm), *options, spell_window(keys, op.axes)]

    def fill(self, op: Conv, rng: np.random.Generator) -> Arrays:
        descs, output = op.descs, op.descs[op.outputs[0].name]
        data = "src" if isinstance(op, ConvForward) else "diff_dst"
        other = "src" if isinstance(op, ConvBackwardWeights) else "weights"
        terms = self.flops(op) // 2 // max(1, output.size)
        arrays = dict(zip((data, other), factors(rng, descs[data], descs[other], output, terms)))
        return arrays | ({"bias": integers(rng, descs["bias"], -8, 8)} if "bias" in descs else {})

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
