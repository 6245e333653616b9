"""What a planner returns: launches over tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from primlib.cl.index import Index, as_index, ceil_div
from primlib.layout import MemoryDesc
from primlib.op import Descs

# Below this, offsets and coordinates fit 32 bits, with room for padding and for the work-items past an edge.
SMALL_INDEX = 2**31
ALIGNMENT = 64  # bytes; of every tensor in scratch, and what a GPU's kernel assumes of the others


@dataclass(frozen=True)
class Tensor:
    """A pointer parameter of a kernel: the argument `name`, or the plan's scratch from byte `scratch` on."""

    name: str
    desc: MemoryDesc
    writes: bool = False
    scratch: int | None = None  # a multiple of ALIGNMENT
    groups: tuple[int, ...] = ()  # for scales and zero points: how many coordinates of each dim share an element
    streams: bool = False  # whether aligned vectors are stored past a CPU's caches

    def at(self, coordinates: Sequence[Index | int]) -> Index:
        """The offset of an element. Dims of size 1 broadcast."""
        indices = [as_index(coordinate) for coordinate in coordinates]
        return self.desc.offset([index // group for index, group in zip(indices, self.groups)] or indices)

    @property
    def scratch_end(self) -> int:
        """Where the next tensor in scratch may start."""
        return 0 if self.scratch is None else self.scratch + ceil_div(self.desc.nbytes, ALIGNMENT) * ALIGNMENT


def in_scratch(shapes: Mapping[str, Sequence[int]], dtype: str = "f32", start: int = 0) -> dict[str, Tensor]:
    """Tensors side by side, from byte `start` on."""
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
    plan: Any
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
        """A tensor is a pointer and an offset."""
        return 16 * len(self.tensors) + (4 if self.index_type == "uint" else 8) * len(self.scalars)

    @property
    def index_type(self) -> str:
        """A broadcast tensor has more elements than its span, and windows reach well past the end of a dim."""
        descs = (tensor.desc for tensor in self.tensors)
        reaches = (max(desc.span, desc.size, 2 * max(desc.dims)) for desc in descs)
        largest = max(*reaches, *self.scalars.values(), math.prod(self.grid) * math.prod(self.group))
        return "uint" if largest < SMALL_INDEX and not self.wide else "ulong"


@dataclass(frozen=True)
class Plan:
    descs: Descs  # every "any" resolved
    launches: tuple[Launch, ...]
    label: str = ""  # tells an implementation's plans apart, as "128x128x16"
    algorithm: str = "direct"  # what a convolution's "auto" came to

    @property
    def scratch(self) -> int:
        tensors = (tensor for launch in self.launches for tensor in launch.tensors)
        return max((tensor.scratch + tensor.desc.nbytes for tensor in tensors if tensor.scratch is not None), default=0)
