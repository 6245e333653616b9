"""What a primitive tells about its plan, its kernels and their times."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from primlib.planning.primitive import Primitive


@dataclass(frozen=True)
class PlanInfo:
    label: str  # tells an implementation's plans apart
    origin: str = "heuristic"  # or "tuned", or "fallback" after the driver refused another

    def __str__(self) -> str:
        return f"{self.label or 'default'} ({self.origin})"


@dataclass(frozen=True)
class KernelInfo:
    name: str
    global_size: tuple[int, ...]  # work-items
    local_size: tuple[int, ...]
    local_memory: int  # bytes for each work-group, as the driver reports them
    private_memory: int  # for each work-item
    compile_ms: float | None  # None if the program came from a cache
    build_log: str

    def __str__(self) -> str:
        items, group = ("x".join(map(str, size)) for size in (self.global_size, self.local_size))
        memory = f"{self.local_memory} bytes local, {self.private_memory} private"
        return f"{self.name}: {items} work-items in groups of {group}, {memory}"


@dataclass(frozen=True)
class KernelTime:
    primitive: Primitive
    kernel: str
    ms: float
