"""What the ops with inputs `src_0`, `src_1`... share."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from primlib.dims import estimate
from primlib.errors import InvalidArgument
from primlib.expr import Expr, variable
from primlib.layout import MemoryDesc
from primlib.op import INFERRED, Changes, Input, Op, Output


@dataclass(frozen=True)
class Numbered(Op):
    """An op of numbered sources and one dst. Its `arguments` depend on the sources, so `validate` returns them."""

    @property
    def sources(self) -> dict[str, MemoryDesc]:
        return {name: desc for name, desc in self.descs.items() if name != "dst"}

    @property
    def variables(self) -> list[Expr]:
        """The variable that stands for each source in a formula."""
        return [variable(name) for name in self.sources]

    def broadcast_dims(self) -> tuple[int, ...]:
        """Return the dims that all the sources broadcast to."""
        sources = self.sources
        dims = [1] * sources["src_0"].ndim
        for name, desc in sources.items():
            if desc.ndim != len(dims) or any(a != b and 1 not in (a, b) for a, b in zip(desc.dims, dims)):
                raise InvalidArgument(
                    f"{name} has dims {desc.dims} and the sources before it {tuple(dims)}; "
                    "they need one rank, and each dim equal or 1"
                )
            dims = [a if b == 1 else b for a, b in zip(desc.dims, dims)]
        return tuple(dims)

    def declared_arguments(self, in_place: bool = True) -> tuple[Input, ...]:
        """Return `arguments` in which "any" follows the largest source that has a layout, and dst may be src_0."""
        sources = self.sources
        # A source that overlaps itself is a broadcast view, whose strides say little about a good layout.
        models = [name for name, desc in sources.items() if not desc.is_any and not desc.overlaps_itself]
        like: tuple[str, ...] = ()
        if models:
            like = (max(models, key=lambda name: estimate(math.prod(sources[name].sizes))),)
        inputs = [Input(name, like=(*like, "dst")) for name in sources]
        return (*inputs, Output("dst", like=like, in_place="src_0" if in_place and sources else None))


@dataclass(frozen=True)
class Variadic(Numbered):
    """An op of any number of sources. `srcs[i]` is also its attribute `src_<i>`, which is what `execute` calls it."""

    srcs: Sequence[MemoryDesc]
    dst: MemoryDesc = INFERRED

    def __post_init__(self) -> None:
        if not isinstance(self.srcs, (list, tuple)):
            raise InvalidArgument(f"srcs has type {type(self.srcs).__name__}; it must be a list of MemoryDesc")
        sources = {f"src_{i}": desc for i, desc in enumerate(self.srcs)}
        self._set({**sources, "arguments": (*map(Input, sources), Output("dst", optional=True))})
        super().__post_init__()

    def check_has_sources(self) -> None:
        if not self.srcs:
            raise InvalidArgument(f"srcs is empty; {type(self).__name__} needs at least one")

    def _set(self, changes: Changes) -> None:
        """Keep `srcs` in step with the attributes of the single sources."""
        super()._set(changes)
        super()._set({"srcs": tuple(self.sources.values())})
