"""What an OpenCL planner returns: a `Plan` of `Launch`es, each of which runs one template over some `Tensor`s."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from primlib.cl.index import Index, argument, as_index
from primlib.dims import exact_quotient
from primlib.layout import MemoryDesc
from primlib.runtime.plan import Location, Plan, Relocation
from primlib.runtime.scratch import ALIGNMENT, SCRATCHPAD, align

__all__ = ["ALIGNMENT", "SMALL_INDEX", "Launch", "Plan", "Tensor", "in_scratch", "known_factor", "scalars_in"]

# Below this, offsets and coordinates fit 32 bits, with room for padding and for the work-items past an edge.
SMALL_INDEX = 2**31
MAX_KNOWN_FACTOR = 8  # elements; the largest power of 2 that a source assumes a varying stride to be a multiple of


@dataclass(frozen=True)
class Tensor:
    """A pointer parameter of a kernel, which its template knows by `name`.

    It points into the argument of `execute` that has the same name. With `scratch`, it points into the plan's scratch
    from that byte on instead.

    The sizes of the dims in `desc.varying` stay out of the source. For a row-major `src` of dims (7, 20, 64) whose dim
    1 is varying, `size(1)` is `size1_of_src`, and `at([b, m, k])` is `b * stride0_of_src * 8 + m * 64 + k`. Those two
    names are scalars of the launch, here 20 and 160. The factor 8 tells the code generator how rows are aligned.
    """

    name: str
    desc: MemoryDesc
    writes: bool = False
    scratch: int | None = None  # a multiple of ALIGNMENT
    groups: tuple[int, ...] = ()  # for scales and zero points: how many coordinates of each dim share an element
    streams: bool = False  # whether aligned vectors are stored past a CPU's caches
    _: KW_ONLY
    argument: str | None = None  # the argument of `execute`, if it has another name than the tensor
    offset: int = 0  # the tensor starts this many bytes into its argument, or behind `scratch`
    fills_padding: bool = False  # whether the kernel writes the zeros of a blocked layout's padding itself
    launch_arguments = ("scratch", "argument", "offset")  # see `outline`

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        """The offset of an element, in elements from the tensor's start. A fixed dim of size 1 broadcasts."""
        indices = [as_index(coordinate) for coordinate in coordinates]
        if self.groups:
            indices = [index // group for index, group in zip(indices, self.groups)]
        return self._varying_offset(indices) if self.desc.varying else self.desc.offset(indices)

    def size(self, dim: int) -> Index | int:
        """The size of a dim: a scalar of the launch if it is varying. The launch must find it among its `indices`."""
        size = self.desc.dims[dim]
        return argument(f"size{dim}_of_{self.name}", size) if dim in self.desc.varying else size

    def stride(self, dim: int) -> Index | int:
        """The elements from one whole block of a dim to the next, or 0 if the dim broadcasts.

        It is a scalar of the launch if a varying dim lies inside this one. A varying dim keeps its stride at size 1,
        so that this size needs no source of its own.
        """
        desc = self.desc
        if desc.dims[dim] <= 1 and dim not in desc.varying:
            return 0
        stride = desc.block_strides[dim]
        inside = desc.order[desc.order.index(dim) + 1 :]
        if not any(other in desc.varying for other in inside):
            return stride
        unit = math.gcd(MAX_KNOWN_FACTOR, stride, math.prod(known_factor(desc, other) for other in inside))
        return argument(f"stride{dim}_of_{self.name}", stride // unit) * unit

    def _varying_offset(self, indices: Sequence[Index]) -> Index:
        """The offset of the element's block, plus its offset within that block."""
        offset = Index()
        within_block = []
        for index, block, stride in zip(indices, self._block.dims, self._strides):
            if stride == 0 or index == Index():
                within_block.append(Index())
                continue
            offset += index // block * stride
            within_block.append(index % block)
        return offset + self._block.offset(within_block) if self.desc.blocks else offset

    @cached_property
    def _strides(self) -> list[Index | int]:
        return [self.stride(dim) for dim in range(self.desc.ndim)]

    @cached_property
    def _block(self) -> MemoryDesc:
        """The descriptor of one block of the layout."""
        return MemoryDesc([self.desc.block_size(dim) for dim in range(self.desc.ndim)]).like(self.desc)

    @property
    def location(self) -> Location:
        if self.scratch is not None:
            return Location(SCRATCHPAD, self.scratch + self.offset)
        return Location(self.argument or self.name, self.offset)

    def located_at(self, location: Location) -> Tensor:
        """The same parameter, pointing somewhere else."""
        if location.argument != SCRATCHPAD:
            return replace(self, scratch=None, argument=location.argument, offset=location.offset)
        excess = location.offset % ALIGNMENT
        return replace(self, scratch=location.offset - excess, argument=None, offset=excess)

    @property
    def scratch_end(self) -> int:
        """Where the next tensor in scratch may start."""
        return 0 if self.scratch is None else align(self.location.offset + self.desc.nbytes)


def known_factor(desc: MemoryDesc, dim: int) -> int:
    """What a source may assume the size of a dim to be a multiple of.

    That is the size itself if it is fixed. If it is varying, it is the power of 2 that its `Dim.multiple_of` promises.
    """
    if dim not in desc.varying:
        return desc.dims[dim]
    symbol = desc.varying[dim]
    factor = 1 if symbol is None else MAX_KNOWN_FACTOR
    while symbol is not None and exact_quotient(symbol, factor) is None:
        factor //= 2
    return factor


def scalars_in(*indices: Index | int) -> dict[str, int]:
    """The scalars of a launch that these indices depend on, with their values, in the order of their names."""
    found: dict[str, int] = {}
    for index in indices:
        found |= as_index(index).arguments
    return dict(sorted(found.items()))


def in_scratch(shapes: Mapping[str, Sequence[int]], dtype: str = "f32", start: int = 0) -> dict[str, Tensor]:
    """A row-major tensor for each of `shapes`, side by side in scratch from byte `start` on."""
    tensors = {}
    for name, dims in shapes.items():
        tensors[name] = Tensor(name, MemoryDesc(dims, dtype), writes=True, scratch=start)
        start = tensors[name].scratch_end
    return tensors


@dataclass(frozen=True)
class Launch:
    """One kernel. Its source does not depend on `grid` or on the values of `scalars`.

    The template is the kernel's body. It sees `plan`, each tensor by its name, and `io`, an `Emitter`. The launch adds
    to the `scalars` that it is given all those that its tensors' strides and its `indices` depend on.
    """

    template: str
    plan: Any  # the planner's decisions, in whatever form the template reads them
    tensors: tuple[Tensor, ...]
    grid: tuple[int, ...]  # work-groups
    group: tuple[int, ...]  # work-items in each
    scalars: Mapping[str, int] = field(default_factory=dict)  # `index_t` parameters
    in_place: bool = False  # whether an output may be an input, which rules out `restrict`
    options: str = ""  # for the compiler
    ordered: tuple[str, ...] = ()  # tensors without `restrict`, which would let ptxas move loads past a barrier
    wide: bool = False  # 64-bit indices at any size: a CPU folds those into its addresses, as they cannot wrap
    _: KW_ONLY
    indices: Sequence[Index | int] = ()  # what the template prints, besides offsets, that may depend on a scalar
    source_key: Hashable = None  # if given, it is equal only for plans with which the template computes the same
    slices: int = 1  # the launches that it runs as, one after another; see watchdog.py
    sliced_dim: int | None = None  # of the grid, if this launch is one of those

    def __post_init__(self) -> None:
        indices = list(self.indices)
        for tensor in self.tensors:
            if tensor.desc.varying:
                indices += [tensor.stride(dim) for dim in range(tensor.desc.ndim)]
        if indices:
            object.__setattr__(self, "scalars", {**self.scalars, **scalars_in(*indices)})

    @property
    def is_empty(self) -> bool:
        return 0 in self.grid

    @property
    def real(self) -> str:
        """The C type that the kernel computes in."""
        return "double" if any(tensor.desc.dtype == "f64" for tensor in self.tensors) else "float"

    @property
    def parameter_bytes(self) -> int:
        """The size of the kernel's arguments. Each tensor takes a pointer and a 64-bit offset."""
        scalar_bytes = 4 if self.index_type == "uint" else 8
        return 16 * len(self.tensors) + scalar_bytes * len(self.scalars)

    @property
    def index_type(self) -> str:
        """The C type behind `index_t`: 32 bits, unless some offset, coordinate, scalar or work-item needs more."""
        if self.wide:
            return "ulong"
        work_items = math.prod(self.grid) * math.prod(self.group)
        reaches = [_largest_index(tensor.desc) for tensor in self.tensors]
        return "uint" if max([work_items, *reaches, *self.scalars.values()]) < SMALL_INDEX else "ulong"

    @property
    def scratch_size(self) -> int:
        """The bytes of scratchpad that reach to the end of the launch's last tensor there."""
        ends = [tensor.location.offset + tensor.desc.nbytes for tensor in self.tensors if tensor.scratch is not None]
        return max(ends, default=0)

    @property
    def written_arguments(self) -> set[str]:
        return {tensor.location.argument for tensor in self.tensors if tensor.writes}

    def relocated(self, move: Relocation) -> Launch:
        """The same kernel on other memory. The tensors keep their names, so the source stays the same."""
        return replace(self, tensors=tuple(tensor.located_at(move(tensor.location)) for tensor in self.tensors))


def _largest_index(desc: MemoryDesc) -> int:
    """A bound on a kernel's indices into a tensor.

    A broadcast tensor has more elements than its span, and windows reach well past the end of a dim.
    """
    return max(desc.span, desc.size, 2 * max(desc.dims))
