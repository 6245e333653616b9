"""What the drivers of layers with weights and a bias share: three directions, and sums that are exact."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from primlib.bench.data import Arrays, factors, integers
from primlib.bench.driver import Driver, tensor
from primlib.bench.drivers.products import spell_product
from primlib.bench.parse.options import Values, direction
from primlib.bench.spelling import spell_options
from primlib.op import Op

DIRECTION = direction("FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB")


class LayerDriver(Driver):
    """Its ops name the arguments with the shapes of src, weights and dst in `roles`."""

    kinds: ClassVar[tuple[Callable[..., Op], ...]]  # forward, backward data and backward weights

    def layer(self, values: Values, shapes: Sequence[Sequence[int]], **parameters: Any) -> Op:
        tags = (values[name] for name in ("stag", "wtag", "dtag"))
        src, weights, dst = map(tensor, shapes, values["dt"], tags)
        forced = "f64" if dst.dtype == "f64" else "f32"
        bias_type = forced if values["dir"].endswith("B") else values["bia-dt"]
        bias = tensor(dst.dims[1:2], bias_type, "any") if bias_type else None
        forward, backward_data, backward_weights = self.kinds
        if values["dir"] == "BWD_D":
            return backward_data(src, weights, dst, **parameters)
        if values["dir"].startswith("BWD_W"):
            return backward_weights(src, weights, dst, bias, **parameters)
        return forward(src, weights, bias, dst, **parameters)

    def spell_layer(self, op: Any) -> list[str]:
        src, weights, dst = (op.descs[role] for role in op.roles)
        bias = op.descs.get("bias") or op.descs.get("diff_bias")
        chosen = ("FWD_D", "BWD_D", "BWD_W")[self.kinds.index(type(op))]
        chosen = chosen if op.parameters.get("training", True) else "FWD_I"
        return [*spell_options(dir=chosen), *spell_product(src, weights, dst, bias, op.parameters.get("semiring"))]

    def fill(self, op: Any, rng: np.random.Generator) -> Arrays:
        descs, output = op.descs, op.descs[op.outputs[0].name]
        data, other = (op.roles[role] for role in [(0, 1), (2, 1), (2, 0)][self.kinds.index(type(op))])
        terms = self.flops(op) // 2 // max(1, output.size)
        arrays = dict(zip((data, other), factors(rng, descs[data], descs[other], output, terms)))
        return arrays | ({"bias": integers(rng, descs["bias"], -8, 8)} if "bias" in descs else {})
