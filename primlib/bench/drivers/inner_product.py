"""--ip"""

from __future__ import annotations

import numpy as np

from primlib.bench.compare import Tolerance
from primlib.bench.drivers.layer import DIRECTION, LayerDriver
from primlib.bench.drivers.products import PRODUCT
from primlib.bench.parse.options import MB, Values
from primlib.bench.parse.problems import Problem, parse_descriptor, spell_descriptor
from primlib.op import Op
from primlib.primitives.inner_product import (
    InnerProduct,
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    InnerProductForward,
)


class InnerProductDriver(LayerDriver):
    name, family = "ip", InnerProduct
    example = "mb8ic256ih6oc4096"
    kinds = InnerProductForward, InnerProductBackwardData, InnerProductBackwardWeights
    options = (DIRECTION, *PRODUCT, MB)

    def parse(self, text: str, mb: int) -> Problem:
        return parse_descriptor(text, mb, {"oc": None}, "i")

    def op(self, problem: Problem, values: Values) -> Op:
        mb, ic, oc = (problem.keys[key] for key in ("mb", "ic", "oc"))
        return self.layer(values, [problem.image("i"), (oc, ic, *problem.spatial("i")), (mb, oc)])

    def spell(self, op: InnerProduct) -> list[str]:
        (mb, ic, *image), _, (_, oc) = (op.descs[role].dims for role in op.roles)
        return [*self.spell_layer(op), spell_descriptor({"mb": mb, "ic": ic, "oc": oc}, i=image)]

    def tolerance(self, op: InnerProduct, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(ties=False)

    def flops(self, op: InnerProduct) -> int:
        src, weights, _ = (op.descs[role] for role in op.roles)
        return 2 * src.dims[0] * weights.size
