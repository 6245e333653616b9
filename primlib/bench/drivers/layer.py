"""The base of the drivers whose primitives have weights, a bias and three directions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from primlib.bench.check.data import Arrays, factors, integers
from primlib.bench.driver import Driver
from primlib.bench.drivers.products import spell_product
from primlib.bench.notation.options import Values, direction
from primlib.bench.notation.spelling import spell_options
from primlib.bench.notation.tensors import tensor
from primlib.op import Op

# FWD_B has a bias. BWD_D computes the gradient of the data, BWD_W that of the weights, and BWD_WB that of the bias too.
DIRECTION = direction("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB")
TYPICAL_TENSORS = "--dt={dt} --stag={tag} --wtag={wtag} --dtag={tag}"


class LayerDriver(Driver):
    """A driver for convolution, deconvolution or the inner product.

    In every direction, `op.roles` names the three arguments that have the shapes of src, weights and dst.
    """

    forward: ClassVar[type[Any]]
    backward_data: ClassVar[type[Any]]
    backward_weights: ClassVar[type[Any]]

    def layer_op(self, values: Values, shapes: Sequence[Sequence[int]], **parameters: Any) -> Op:
        """Build the op that --dir asks for. `shapes` are the dims of src, weights and dst."""
        tags = values["stag"], values["wtag"], values["dtag"]
        strides = values.get("strides", [(), (), ()])
        src, weights, dst = map(tensor, shapes, values["dt"], tags, strides)
        bias_type = values["bia-dt"]
        if values["dir"] in ("FWD_B", "BWD_WB"):
            bias_type = "f64" if dst.dtype == "f64" else "f32"
        bias = tensor([dst.dims[1]], bias_type, "any") if bias_type else None
        if values["dir"] == "BWD_D":
            return self.backward_data(src, weights, dst, **parameters)
        if values["dir"].startswith("BWD_W"):
            return self.backward_weights(src, weights, dst, bias, **parameters)
        return self.forward(src, weights, bias, dst, **parameters)

    def spell_layer(self, op: Any) -> list[str]:
        """Spell the op's direction, types and layouts."""
        if type(op) is self.backward_data:
            pass_name = "BWD_D"
        elif type(op) is self.backward_weights:
            pass_name = "BWD_W"
        else:
            pass_name = "FWD_D" if op.parameters.get("training", True) else "FWD_I"
        src, weights, dst = (op.descs[role] for role in op.roles)
        bias = op.descs.get("bias") or op.descs.get("diff_bias")
        return [*spell_options(dir=pass_name), *spell_product(src, weights, dst, bias, op.parameters.get("semiring"))]

    def fill(self, op: Any, rng: np.random.Generator) -> Arrays:
        """The two inputs are the factors of sums that are exact."""
        if type(op) is self.backward_data:
            sparse, dense = "diff_dst", "weights"
        elif type(op) is self.backward_weights:
            sparse, dense = "diff_dst", "src"
        else:
            sparse, dense = "src", "weights"
        descs = op.descs
        output = descs[op.outputs[0].name]
        terms = self.flops(op) // 2 // max(1, output.size)
        arrays: Arrays = {}
        arrays[sparse], arrays[dense] = factors(rng, descs[sparse], descs[dense], output, terms)
        if "bias" in descs:
            arrays["bias"] = integers(rng, descs["bias"], -8, 8)
        return arrays
