"""What a primitive tells about its plan, its kernels and their times."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class PlanInfo:
    """Which of an implementation's plans is in use, and how it was chosen."""

    label: str  # tells an implementation's plans apart
    origin: str = "heuristic"  # or "tuned", or "fallback" after the driver refused another

    def __str__(self) -> str:
        return f"{self.label or 'default'} ({self.origin})"


@dataclass(frozen=True)
class KernelInfo:
    """A compiled kernel's launch sizes and resources."""

    name: str
    global_size: tuple[int, ...]  # work-items
    local_size: tuple[int, ...]
    local_memory: int  # bytes for each work-group, as the driver reports them
    private_memory: int  # bytes for each work-item
    compile_ms: float | None  # None if the program came from a cache
    build_log: str

    def __str__(self) -> str:
        items = "x".join(map(str, self.global_size))
        group = "x".join(map(str, self.local_size))
        memory = f"{self.local_memory} bytes local, {self.private_memory} private"
        return f"{self.name}: {items} work-items in groups of {group}, {memory}"


@dataclass(frozen=True)
class KernelTime:
    """How long one launch took on the device."""

    primitive: Any  # the `Primitive` that launched it
    kernel: str
    ms: float
