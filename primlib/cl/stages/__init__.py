"""Features that every implementation of a product gets from launches before or after its own.

Each *stage* takes one feature out of a problem, has the implementation plan the rest, and adds its own launches, which
pass their results through scratch. A problem without the feature gets the implementation's plans unchanged.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from primlib.attr import Attr
from primlib.cl.device import Device
from primlib.cl.plan import Plan
from primlib.cl.stages.quantized_dst import before_quantization
from primlib.cl.stages.reductions import after_correction
from primlib.cl.stages.sparse_weights import after_expansion
from primlib.op import Op
from primlib.planning.dequantized import after_dequantization
from primlib.planning.implementation import Implementation, Lookup
from primlib.primitives.conv import ConvForward
from primlib.primitives.grouped_matmul import GroupedMatmul
from primlib.primitives.matmul import Matmul


class ProductStage(NamedTuple):
    features: tuple[str, ...]  # any of these calls for the stage
    planner: Callable[..., Iterator[Plan]]  # it is given the inner implementation and a lookup, and then the problem


def _after_widening(inner: Implementation, lookup: Lookup, op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
    """The plans that first dequantize the inputs of 4 bits into scratch."""
    names = [name for name, desc in op.descs.items() if desc.dtype == "f4_e2m1"]
    return after_dequantization(names, inner.plans, lookup, op, attr, device)


QUANTIZED_DST = ProductStage(("int4_output", "dynamic_dst"), before_quantization)
STAGES: dict[type[Op], Sequence[ProductStage]] = {  # the innermost first
    Matmul: [
        ProductStage(("sparse_weights",), after_expansion),
        ProductStage(("reductions",), after_correction),
        QUANTIZED_DST,
    ],
    GroupedMatmul: [QUANTIZED_DST],
    ConvForward: [ProductStage(("int4", "fp4"), _after_widening), QUANTIZED_DST],
}


def with_stages(kind: type[Op], inner: Implementation, lookup: Lookup) -> Implementation:
    """The same implementation, which now also takes the features that the stages of its op do."""
    for stage in STAGES.get(kind, ()):
        inner = _with_stage(stage, inner, lookup)
    return inner


def _with_stage(stage: ProductStage, inner: Implementation, lookup: Lookup) -> Implementation:
    def planner(op: Op, attr: Attr, device: Device) -> Iterable[Plan]:
        if (op.features() | attr.features()).keys() & stage.features:
            return stage.planner(inner, lookup, op, attr, device)
        return inner.planner(op, attr, device)

    return replace(inner, planner=planner, takes=(*inner.takes, *stage.features))
