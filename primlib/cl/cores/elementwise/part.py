"""What a map kernel computes, apart from the order in which it visits the elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.device import Device
from primlib.cl.index import Index, var
from primlib.cl.plan import Launch, Tensor
from primlib.dtypes import convert
from primlib.layout import MemoryDesc
from primlib.op import Descs

_UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


def axes(domain: MemoryDesc) -> list[Index]:
    """A domain's coordinates, before a sweep gives them their values."""
    return [var(f"x{dim}", size) for dim, size in enumerate(domain.dims)]


def bind(index: Index, coordinates: Sequence[Index | int]) -> Index:
    """An index over `axes`, at these coordinates."""
    return index.substitute(**{f"x{dim}": coordinate for dim, coordinate in enumerate(coordinates)})


@dataclass(frozen=True)
class Moved(Tensor):
    """A tensor whose coordinates are a function of the domain's."""

    places: tuple[Index, ...] = ()  # over `axes`

    @staticmethod
    def of(tensor: Tensor, places: Sequence[Index]) -> Moved:
        return Moved(**vars(tensor), places=tuple(places))

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        return super().at([bind(place, coordinates) for place in self.places])


@dataclass(frozen=True)
class Part:
    """The epilogue at each element of `domain`, whose layout is the order of the visit.

    A `template` of its own may first compute the epilogue's value, from `inputs` and `details`.
    """

    domain: MemoryDesc
    epilogue: Epilogue
    in_place: str | None = None  # the tensor whose memory the output may be
    template: str = "cores/elementwise/map.cl.mako"
    inputs: tuple[Tensor, ...] = ()
    details: Any = None
    uniform: tuple[int, ...] = ()  # dims along which a vector cannot run
    scalars: Mapping[str, int] = field(default_factory=dict)
    wide: bool = False  # whether its own arithmetic needs 64-bit indices

    @staticmethod
    def of(epilogue: Epilogue, **fields: Any) -> Part:
        """Over the whole output."""
        return Part(epilogue.output.desc, epilogue, **fields)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.inputs, *self.epilogue.tensors)

    @property
    def may_be_in_place(self) -> bool:
        return any(tensor.name == self.in_place for tensor in self.tensors)

    @property
    def copied(self) -> Tensor | None:
        """The operand whose bits reach the output without becoming a float."""
        formula, dtype = self.epilogue.formula, self.epilogue.output.desc.dtype
        same = (tensor for tensor in self.epilogue.operands if tensor.desc.dtype == dtype)
        return next((tensor for tensor in same if formula.op == "variable" and tensor.name == formula.text), None)

    @property
    def constant_bits(self) -> str:
        """A formula that is a number, as the output stores it: an unsigned integer in C."""
        stored = convert(np.array([self.epilogue.formula.number]), self.epilogue.output.desc.dtype)
        return f"({_UNSIGNED[stored.itemsize]}){stored.view(f'u{stored.itemsize}')[0]:#x}"


# A primitive's kernels in order. A kernel's parts share a template, and none reads what another writes.
Kernels = Sequence[Sequence[Part] | Launch]
Describe = Callable[[Any, Attr, Descs, Device], Kernels]

# A device need take only 1024 bytes of parameters. A tensor costs 16, and a part's count 8.
MAX_TENSORS = 60
