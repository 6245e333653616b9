"""What an OpenCL planner returns: a `Plan` of `Launch`es, each of which runs one template over some `Tensor`s."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from primlib.cl.index import Index, as_index
from primlib.layout import MemoryDesc
from primlib.runtime.plan import ALIGNMENT, SCRATCHPAD, Location, Plan, Relocation, align

__all__ = ["ALIGNMENT", "SMALL_INDEX", "Launch", "Plan", "Tensor", "in_scratch"]

# Below this, offsets and coordinates fit 32 bits, with room for padding and for the work-items past an edge.
SMALL_INDEX = 2**31


@dataclass(frozen=True)
class Tensor:
    """A pointer parameter of a kernel, which its template knows by `name`.

    It points into the argument of `execute` that has the same name. With `scratch`, it points into the plan's scratch
    from that byte on instead.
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

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        """The offset of an element, in elements from the tensor's start. Dims of size 1 broadcast."""
        indices = [as_index(coordinate) for coordinate in coordinates]
        if self.groups:
            indices = [index // group for index, group in zip(indices, self.groups)]
        return self.desc.offset(indices)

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

    The template is the kernel's body. It sees `plan`, each tensor by its name, and `io`, an `Emitter`.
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
