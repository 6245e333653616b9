"""The generic kernel for sums of products: one work-item for each output element, and one loop for each summed axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.codegen.quantized import Dequantization
from primlib.cl.cores.threads.walk import Walk
from primlib.cl.device import Device
from primlib.cl.index import Bound, Index
from primlib.cl.plan import Launch, Tensor
from primlib.dtypes import DTYPES
from primlib.op import Descs, Op
from primlib.semiring import Semiring


@dataclass(frozen=True)
class Element:
    """One factor of a term."""

    tensor: Tensor
    coordinates: tuple[Index, ...]
    dequantization: Dequantization

    @staticmethod
    def of(op: Op, descs: Descs, attr: Attr, name: str, coordinates: Sequence[Index]) -> Element:
        return Element(Tensor(name, descs[name]), tuple(coordinates), Dequantization.of(op, descs, attr, name))

    @property
    def is_integer(self) -> bool:
        return not DTYPES[self.tensor.desc.dtype].is_float and not self.dequantization.scales


@dataclass(frozen=True)
class Summation:
    """The sum over `loops` of the product of `factors`, without the terms that are out of bounds."""

    walk: Walk
    loops: Mapping[str, int]  # each variable's count, outermost first; the first is a launch argument
    factors: tuple[Element, ...]
    epilogue: Epilogue
    bounds: tuple[Bound, ...] = ()
    semiring: Semiring | None = None

    @property
    def is_integer(self) -> bool:
        """Whether the sum is exact, in 64 bits."""
        return not self.semiring and all(factor.is_integer for factor in self.factors)

    def launch(self, device: Device) -> Launch:
        tensors = tuple(tensor for factor in self.factors for tensor in (factor.tensor, *factor.dequantization.tensors))
        tensors += self.epilogue.tensors
        return self.walk.launch(
            "cores/summation.cl.mako", self, tensors, device, {"count": next(iter(self.loops.values()))}
        )
