"""Describes what a map kernel computes, apart from the order in which it visits the elements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from primlib.attr import Attr
from primlib.cl.codegen.epilogue import Epilogue
from primlib.cl.cores.threads.loops import LoopNest, are_one_run, is_broadcast
from primlib.cl.device import Device
from primlib.cl.index import Index, var
from primlib.cl.plan import Launch, Tensor
from primlib.dtypes import INTEGERS, convert
from primlib.expr import variable
from primlib.layout import MemoryDesc
from primlib.op import Descs

MAX_TENSORS = 60  # in one kernel; a device need take only 1024 bytes of parameters, and a tensor costs 16
LOOKED_UP = var("index")  # the coordinate that a part `with_lookup` reads from its indices

_UNSIGNED_OF_SIZE = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


def max_tensors(descs: Iterable[MemoryDesc]) -> int:
    """How many tensors like these one kernel may have. With varying dims, each may need a size and a stride per dim."""
    return MAX_TENSORS // (1 + max((desc.ndim for desc in descs if desc.varying), default=0))


def domain_coordinates(domain: MemoryDesc) -> list[Index]:
    """Placeholders for the coordinates of a domain's element. A sweep later gives them their values."""
    varying = domain.varying
    return [var(f"x{dim}") if dim in varying else var(f"x{dim}", size) for dim, size in enumerate(domain.dims)]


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
        own = {each.name: getattr(tensor, each.name) for each in fields(Tensor)}
        return RemappedTensor(**own, place=tuple(place))

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        return super().at([at_coordinates(index, coordinates) for index in self.place])


def remapped(epilogue: Epilogue, **places: Sequence[Index]) -> Epilogue:
    """The epilogue with each named tensor at the given function of the `domain_coordinates`."""

    def remap(tensor: Tensor) -> Tensor:
        return RemappedTensor.of(tensor, places[tensor.name]) if tensor.name in places else tensor

    return epilogue.map_tensors(remap)


def copy_between(source: Tensor, target: Tensor) -> Epilogue:
    """The epilogue that only copies. Either tensor may be a `RemappedTensor`."""
    return Epilogue(target, variable(source.name), (source,))


def flattened(epilogue: Epilogue) -> Epilogue:
    """The epilogue over tensors of one dim, if they all lie alike in memory. All shapes then share one source."""
    output = epilogue.output.desc
    descs = [tensor.desc for tensor in epilogue.tensors]
    arrangements = {_arrangement(desc) for desc in descs if desc.size != 1 or desc.varying}
    may_have_padding = any(output.block_size(dim) > 1 for dim in output.varying)
    if not is_gapless(output) or may_have_padding or len(arrangements) > 1:
        return epilogue

    def flatten(tensor: Tensor) -> Tensor:
        flat = MemoryDesc((tensor.desc.size,), tensor.desc.dtype)
        return replace(tensor, desc=flat.with_varying([0]) if tensor.desc.varying else flat, groups=())

    return epilogue.map_tensors(flatten)


def _arrangement(desc: MemoryDesc) -> tuple[Any, ...]:
    """A key that is equal for tensors that lie alike, and not merely because a varying dim happens to be 1."""
    if not desc.varying:
        return desc.dims, desc.digits
    order = tuple(dim for dim in desc.order if not is_broadcast(desc, dim))
    return desc.dims, desc.digits, order, desc.blocks


def is_gapless(desc: MemoryDesc) -> bool:
    """Whether the elements fill their memory, with neither gaps nor padding between them."""
    return desc.is_dense and desc.span == desc.size


@dataclass(frozen=True)
class Part:
    """One loop of a map kernel: the epilogue, at each element of `domain`.

    The domain's layout is the order of the visit. A part with a `template` of its own first computes the epilogue's
    `value`. That template sees the `inputs` by their names, and `part.template_args`. It may use coordinates to address
    the part's tensors and `numberings`. Only the coordinates of `uniform_dims` mean anything on their own, because the
    other dims may be merged into one loop.
    """

    domain: MemoryDesc
    epilogue: Epilogue
    in_place: str | None = None  # the tensor whose memory the output may be
    template: str = "cores/elementwise/map.cl.mako"
    inputs: tuple[Tensor, ...] = ()
    template_args: Any = None
    uniform_dims: tuple[int, ...] = ()  # the dims whose coordinate must be the same in all lanes of a vector
    numberings: tuple[Tensor, ...] = ()  # tensors without memory, whose offsets the template uses as numbers
    scalars: Mapping[str, int] = field(default_factory=dict)  # launch arguments that the template reads
    name: str = "domain"  # the domain's varying sizes are named after it, so it differs among the parts of a kernel
    wide: bool = False  # whether the part's own arithmetic needs 64-bit indices
    indices: Tensor | None = None  # see `with_lookup`
    value: Index | None = None  # a function of the `domain_coordinates`, which the formula reads as `value`
    may_gather: tuple[str, ...] = ()  # operands that need not advance with a vector's lanes, as they are in the cache
    follows_dims: bool = False  # whether varying sizes reach it only as those of its domain and tensors
    launch_arguments = ("scalars",)  # see `outline`

    @staticmethod
    def of(epilogue: Epilogue, **others: Any) -> Part:
        """The part whose domain is the whole output."""
        return Part(epilogue.output.desc, epilogue, **others)

    def with_lookup(self, indices: Tensor, rows: int) -> Part:
        """The part that first reads LOOKED_UP from `indices`, which must not vary outside the `uniform_dims`.

        Where that index is negative or not below `rows`, the part reads nothing more, and writes 0.
        """
        return replace(self, indices=indices, inputs=(*self.inputs, indices), scalars={**self.scalars, "rows": rows})

    def value_at(self, coordinates: Sequence[Index]) -> Index:
        assert self.value is not None
        return at_coordinates(self.value, coordinates)

    @property
    def output(self) -> Tensor:
        return self.epilogue.output

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (*self.inputs, *self.epilogue.tensors)

    @cached_property
    def loops(self) -> LoopNest:
        return LoopNest.over(Tensor(self.name, self.domain), self._can_merge)

    def _can_merge(self, outer: int, inner: int) -> bool:
        """Whether one loop can run over two neighbouring dims of the domain."""
        if outer in self.uniform_dims or inner in self.uniform_dims:
            return False
        for tensor in (*self.tensors, *self.numberings):
            if isinstance(tensor, RemappedTensor):
                if not any({f"x{outer}", f"x{inner}"} & index.variables for index in tensor.place):
                    continue
                if not _only_shifts_outer(tensor.place, self.domain, outer, inner):
                    return False
            if not are_one_run(tensor, self.domain, outer, inner):
                return False
        return True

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
    def converted(self) -> Tensor | None:
        """The operand that is only converted, if it goes between s64 and another integer type. No float holds those."""
        for tensor in self.epilogue.operands:
            types = {tensor.desc.dtype, self.output.desc.dtype}
            if self.epilogue.formula is variable(tensor.name) and "s64" in types and types <= set(INTEGERS):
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


def _only_shifts_outer(place: Sequence[Index], domain: MemoryDesc, outer: int, inner: int) -> bool:
    """Whether a place takes over two of the domain's coordinates as they are, but for a shift of the outer one."""
    if len(place) != domain.ndim:
        return False
    if place[inner] != domain_coordinates(domain)[inner] or place[outer].stride_along(f"x{outer}") != 1:
        return False
    uses = [sum(f"x{dim}" in index.variables for index in place) for dim in (outer, inner)]
    return uses == [1, 1]


# A primitive's kernels, in the order of their launches. Each is a list of parts, or a finished launch. The parts of one
# kernel share a template, and none of them reads what another writes.
Kernels = Sequence[Sequence[Part] | Launch]

# A primitive's describing function takes the op, its attributes, the descriptors with "any" resolved, and the device.
Describe = Callable[[Any, Attr, Descs, Device], Kernels]
