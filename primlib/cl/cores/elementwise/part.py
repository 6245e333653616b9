"""Describes what a map kernel computes, apart from the order in which it visits the elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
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

# The most tensors in one kernel. A device need take only 1024 bytes of parameters, and a tensor costs 16.
MAX_TENSORS = 60

_UNSIGNED_OF_SIZE = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


def domain_coordinates(domain: MemoryDesc) -> list[Index]:
    """Placeholders for the coordinates of a domain's element. A sweep later gives them their values."""
    return [var(f"x{dim}", size) for dim, size in enumerate(domain.dims)]


def at_coordinates(index: Index, coordinates: Sequence[Index | int]) -> Index:
    """An index over the `domain_coordinates`, with these values in place of them."""
    return index.substitute(**{f"x{dim}": coordinate for dim, coordinate in enumerate(coordinates)})


@dataclass(frozen=True)
class RemappedTensor(Tensor):
    """A tensor that is not accessed at the domain's coordinates, but at a function of them.

    For a domain with the coordinates (x0, x1), the `place` (x0, x1 + 8) is the element eight columns further on.
    """

    place: tuple[Index, ...] = ()

    @staticmethod
    def of(tensor: Tensor, place: Sequence[Index]) -> RemappedTensor:
        return RemappedTensor(**vars(tensor), place=tuple(place))

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        return super().at([at_coordinates(index, coordinates) for index in self.place])


def remapped(epilogue: Epilogue, **places: Sequence[Index]) -> Epilogue:
    """The epilogue with each named tensor at the given function of the `domain_coordinates`."""

    def remap(tensor: Tensor) -> Tensor:
        return RemappedTensor.of(tensor, places[tensor.name]) if tensor.name in places else tensor

    return epilogue.map_tensors(remap)


def flattened(epilogue: Epilogue) -> Epilogue:
    """The epilogue over tensors of one dim, if they all lie alike in memory. All shapes then share one source."""
    output = epilogue.output.desc
    layouts = {(tensor.desc.dims, tensor.desc.digits) for tensor in epilogue.tensors if tensor.desc.size != 1}
    if not is_gapless(output) or len(layouts) > 1:
        return epilogue

    def flatten(tensor: Tensor) -> Tensor:
        return replace(tensor, desc=MemoryDesc((tensor.desc.size,), tensor.desc.dtype), groups=())

    return epilogue.map_tensors(flatten)


def is_gapless(desc: MemoryDesc) -> bool:
    """Whether the elements fill their memory, with neither gaps nor padding between them."""
    return desc.is_dense and desc.span == desc.size


@dataclass(frozen=True)
class Part:
    """One loop of a map kernel: the epilogue, at each element of `domain`.

    The domain's layout is the order of the visit. A part with a `template` of its own first computes the epilogue's
    `value`. That template sees the `inputs` by their names, and `part.template_args`.
    """

    domain: MemoryDesc
    epilogue: Epilogue
    in_place: str | None = None  # the tensor whose memory the output may be
    template: str = "cores/elementwise/map.cl.mako"
    inputs: tuple[Tensor, ...] = ()
    template_args: Any = None
    uniform_dims: tuple[int, ...] = ()  # the dims whose coordinate must be the same in all lanes of a vector
    scalars: Mapping[str, int] = field(default_factory=dict)  # launch arguments that the template reads
    wide: bool = False  # whether the part's own arithmetic needs 64-bit indices

    @staticmethod
    def of(epilogue: Epilogue, **fields: Any) -> Part:
        """The part whose domain is the whole output."""
        return Part(epilogue.output.desc, epilogue, **fields)

    @property
    def output(self) -> Tensor:
        return self.epilogue.output

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.inputs, *self.epilogue.tensors)

    @property
    def may_be_in_place(self) -> bool:
        """Whether the kernel reads a tensor that may be the output's own memory."""
        return any(tensor.name == self.in_place for tensor in self.tensors)

    @property
    def copied(self) -> Tensor | None:
        """The operand whose bits reach the output without becoming a float, if the formula is no more than its name."""
        formula = self.epilogue.formula
        if formula.op != "variable":
            return None
        for tensor in self.epilogue.operands:
            if tensor.name == formula.text and tensor.desc.dtype == self.output.desc.dtype:
                return tensor
        return None

    @property
    def is_fill(self) -> bool:
        """Whether the formula is a constant."""
        return self.epilogue.formula.op == "constant"

    @property
    def fill_bits(self) -> str:
        """The constant of a fill as the output stores it, written as an unsigned integer in C."""
        stored = convert(np.array([self.epilogue.formula.number]), self.output.desc.dtype)
        bits = stored.view(f"u{stored.itemsize}")[0]
        return f"({_UNSIGNED_OF_SIZE[stored.itemsize]}){bits:#x}"


# A primitive's kernels, in the order of their launches. Each is a list of parts, or a finished launch. The parts of one
# kernel share a template, and none of them reads what another writes.
Kernels = Sequence[Sequence[Part] | Launch]

# A primitive's describing function takes the op, its attributes, the descriptors with "any" resolved, and the device.
Describe = Callable[[Any, Attr, Descs, Device], Kernels]
