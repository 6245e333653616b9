"""The generic kernel for sums of products: one work-item for each output element, and one loop for each summed axis."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from primlib.cl.device import Device
from primlib.cl.epilogue import Epilogue
from primlib.cl.index import Bound, Index
from primlib.cl.plan import Launch, Tensor
from primlib.cl.walk import Walk


@dataclass(frozen=True)
class Summation:
    """The sum over `loops` of the product of `factors`, without the terms that are out of bounds."""

    walk: Walk
    loops: Mapping[str, int]  # each variable's count, outermost first; the first is a launch argument
    factors: tuple[tuple[Tensor, Index], ...]
    epilogue: Epilogue
    bounds: tuple[Bound, ...] = ()

    def launch(self, device: Device) -> Launch:
        tensors = (*(tensor for tensor, _ in self.factors), *self.epilogue.tensors)
        return self.walk.launch("summation.cl.mako", self, tensors, device, {"count": next(iter(self.loops.values()))})
