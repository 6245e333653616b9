"""What the runtime model needs from a back end. An engine loads one by name."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from primlib.attr import Attr
from primlib.errors import Refused
from primlib.op import Descs, Op
from primlib.planning.require import require

if TYPE_CHECKING:
    from primlib.runtime.memory import Memory


class Buffer(Protocol):
    """An allocation. Host access waits for the queued work that uses it."""

    nbytes: int
    address: int  # distinct allocations have disjoint ranges, unless they share host memory
    host: np.ndarray | None  # the bytes, if the host can use them in place
    writable: bool

    def wait(self) -> None: ...

    def read(self, offset: int, nbytes: int) -> np.ndarray: ...

    def write(self, offset: int, data: np.ndarray) -> None: ...


class Queue(Protocol):
    def finish(self) -> None: ...


class Plan(Protocol):
    @property
    def descs(self) -> Descs: ...

    @property
    def scratch(self) -> int: ...


class RefusedMidway(Refused):
    """A kernel was refused after an earlier one of its plan had written an output."""


class Executable(Protocol):
    @property
    def source(self) -> str: ...

    def run(self, queue: Any, memories: Mapping[str, Memory]) -> None:
        """Enqueue the plan. Its scratch is `memories["scratchpad"]`. It may raise `Refused`."""


GENERIC_FEATURES = ("f64", "int4", "semiring")  # see Op.features


@dataclass(frozen=True)
class Implementation:
    """`planner(op, attr, device)` declines or yields plans with equal descs, best first. It compiles nothing.

    It sees a problem with a feature only if it `takes` that. A `:ref` takes the generic ones unasked.
    """

    name: str
    planner: Callable[..., Iterable[Any]]
    takes: Collection[str] = ()

    def plans(self, op: Op, attr: Attr, device: Any) -> Iterable[Any]:
        features = op.features()
        for feature, reason in features.items():
            require(feature in self.takes or (self.name.endswith(":ref") and feature in GENERIC_FEATURES), reason)
            require(feature != "f64" or device is None or device.has_f64, "the problem has f64; needs cl_khr_fp64")
        if "f64" not in features:  # so that every engine compares against the same thresholds
            op, attr = op.in_f32(), attr.in_f32()
        return self.planner(op, attr, device)


def implementation(name: str, takes: Collection[str] = ()) -> Callable[[Callable[..., Iterable[Any]]], Implementation]:
    return lambda planner: Implementation(name, planner, takes)


class Backend(Protocol):
    name: str
    device: Any  # what planners know about the hardware

    def allocate(self, nbytes: int) -> Buffer: ...

    def share(self, data: np.ndarray) -> Buffer:
        """A buffer over the host's bytes, or InvalidArgument."""

    def queue(self) -> Queue: ...

    def implementations(self, op: Op) -> Sequence[Implementation]: ...

    def build(self, plan: Any) -> Executable: ...
