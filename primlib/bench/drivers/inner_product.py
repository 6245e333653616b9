"""The driver --ip, for the inner product. A problem is a descriptor of the input images, with `oc` outputs."""

from __future__ import annotations

import numpy as np

from primlib.bench.check.compare import Tolerance
from primlib.bench.driver import larger, typical
from primlib.bench.drivers.layer import DIRECTION, TYPICAL_TENSORS, LayerDriver
from primlib.bench.drivers.products import PRODUCT_OPTIONS
from primlib.bench.notation.options import MB, Values
from primlib.bench.notation.problems import ParsedProblem, parse_descriptor, spell_descriptor
from primlib.op import Op
from primlib.primitives.inner_product import (
    InnerProduct,
    InnerProductBackwardData,
    InnerProductBackwardWeights,
    InnerProductForward,
)


class InnerProductDriver(LayerDriver):
    name = "ip"
    op_class = InnerProduct
    forward = InnerProductForward
    backward_data = InnerProductBackwardData
    backward_weights = InnerProductBackwardWeights
    example = "mb8ic256ih6oc4096"
    options = (DIRECTION, *PRODUCT_OPTIONS, MB)
    samples = (  # none is small, because the kernels are those of --matmul
        typical(TYPICAL_TENSORS + " mb{n}ic{c}ih{h}iw{w}oc{oc}"),
        larger("--dir=FWD_B,BWD_D,BWD_WB mb37ic12ih3oc70"),
    )

    def parse(self, text: str, mb: int) -> ParsedProblem:
        return parse_descriptor(text, mb, {"oc": None}, "i")

    def op(self, problem: ParsedProblem, values: Values) -> Op:
        mb, ic, oc = (problem.keys[key] for key in ("mb", "ic", "oc"))
        return self.layer_op(values, [problem.image("i"), (oc, ic, *problem.spatial("i")), (mb, oc)])

    def spell(self, op: InnerProduct) -> list[str]:
        src, _, dst = (op.descs[role] for role in op.roles)
        keys = {"mb": src.dims[0], "ic": src.dims[1], "oc": dst.dims[1]}
        return [*self.spell_layer(op), spell_descriptor(keys, i=src.dims[2:])]

    def tolerance(self, op: InnerProduct, name: str, expected: np.ndarray) -> Tolerance:
        return Tolerance(allow_ties=False)

    def flops(self, op: InnerProduct) -> int:
        src, weights, _ = (op.descs[role] for role in op.roles)
        return 2 * src.dims[0] * weights.size
