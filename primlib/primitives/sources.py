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
    """An op of numbered sources and one dst."""

    @property
    def sources(self) -> dict[str, MemoryDesc]:
        return {name: desc for name, desc in self.descs.items() if name != "dst"}

    @property
    def variables(self) -> list[Expr]:
        return [variable(name) for name in self.sources]

    def broadcast_dims(self) -> tuple[int, ...]:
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

    def declare(self, in_place: str | None = "src_0") -> None:
        """Make "any" follow the first of the largest sources that has a layout. Broadcast views are poor models."""
        sources = self.sources
        models = [name for name, desc in sources.items() if not desc.is_any and not desc.overlaps_itself]
        like = tuple(sorted(models, key=lambda name: -estimate(math.prod(sources[name].sizes)))[:1])
        inputs = (Input(name, like=(*like, "dst")) for name in sources)
        vars(self)["arguments"] = (*inputs, Output("dst", like=like, in_place=in_place if sources else None))


@dataclass(frozen=True)
class Variadic(Numbered):
    """`execute` takes `srcs[i]` as `src_<i>`."""

    srcs: Sequence[MemoryDesc]
    dst: MemoryDesc = INFERRED

    def __post_init__(self) -> None:
        if not isinstance(self.srcs, (list, tuple)):
            raise InvalidArgument(f"srcs has type {type(self.srcs).__name__}; it must be a list of MemoryDesc")
        sources = {f"src_{i}": desc for i, desc in enumerate(self.srcs)}
        vars(self).update(sources, arguments=(*map(Input, sources), Output("dst", optional=True)))
        super().__post_init__()

    def check_has_sources(self) -> None:
        if not self.srcs:
            raise InvalidArgument(f"srcs is empty; {type(self).__name__} needs at least one")

    def _set(self, changes: Changes) -> None:
        super()._set(changes)
        super()._set({"srcs": tuple(self.sources.values())})
