"""What the library needs from a back end. There are two: `primlib.cl` for OpenCL, and `primlib.cpu` for NumPy."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from primlib.errors import Refused
from primlib.op import Op
from primlib.runtime.profiling import KernelInfo

if TYPE_CHECKING:  # `import primlib` need not load it
    from primlib.runtime.plan import Plan

# Set while a thread asks for kernels that no run waits for. A back end then keeps their compiles out of the runs' way.
COMPILES_APART = ContextVar("compiles_apart", default=False)


class Buffer(Protocol):
    """An allocation. Access from the host waits for the queued work that uses it."""

    nbytes: int
    address: int  # distinct allocations have disjoint ranges, unless they share host memory
    host: np.ndarray | None  # the bytes, if the host can use them in place
    writable: bool

    def wait(self) -> None:
        """Return when the queued work that uses this buffer has finished."""

    def read(self, offset: int, nbytes: int) -> np.ndarray: ...

    def write(self, offset: int, data: np.ndarray) -> None: ...


class Region(Protocol):
    """What a back end sees of a `Memory`: a buffer, from a byte offset on."""

    @property
    def buffer(self) -> Any: ...

    @property
    def offset(self) -> int: ...


Regions = Mapping[str, Region]  # by argument name, with the scratchpad if the plan needs one


class Timer(NamedTuple):
    kernel: str
    read_ms: Callable[[], float]  # may be called once the kernel has run


class RefusedMidway(Refused):
    """A kernel was refused after an earlier one of its plan had written an output."""


class BoundExecutable(Protocol):
    """An executable whose arguments are set, so that `Queue.replay` has only to launch it."""

    def rebind(self, memories: Regions, changed: Collection[str]) -> bool:
        """Set the `changed` arguments again. False means that they need other kernels, and that this one is spent."""


class Executable(Protocol):
    """A plan that a back end has compiled, or is compiling."""

    @property
    def sources(self) -> tuple[str, ...]:
        """The generated source of each kernel, in the order of their launches."""

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        """What the driver says of each kernel. This waits for the compile."""

    @property
    def ready(self) -> bool:
        """Whether the compile of every kernel has ended. This does not wait."""

    def run(self, queue: Any, memories: Regions, timers: list[Timer] | None = None) -> None:
        """Enqueue the plan, and add a timer for each kernel to `timers`. It may raise `Refused`."""

    def resized(self, extents: Sequence[tuple[tuple[int, ...], tuple[int, ...]]]) -> Executable:
        """The same kernels, each with another grid and other scalars. Only a plan with `formulas` is asked."""

    def bind(self, memories: Regions) -> BoundExecutable | None:
        """Prepare to repeat a `run` that has succeeded. The result is None if that would have to wait for the run."""


class Recording(Protocol):
    """Bound executables, prepared to run in turn with the least work on the host."""

    @property
    def shared(self) -> Sequence[range]:
        """For each launch that serves several of the executables, their numbers."""

    def enqueue(self, queue: Any) -> None:
        """Do what `Queue.replay` does with the executables. The run before it must come first on the device."""

    def follow_memories(self) -> None:
        """Take over the memories that the executables now have for their changing arguments. No others may change."""

    @property
    def is_one_launch(self) -> bool: ...

    def run(self, queue: Any) -> None:
        """Enqueue a recording that is one launch, and wait. Its buffers are not told, so an interrupt must wait too."""


class Recorder(Protocol):
    """Makes a back end's recordings. They may need a compile."""

    @property
    def follows_memories(self) -> bool:
        """Whether a recording may have changing arguments."""

    def prepare(self, executables: Sequence[Any]) -> None:
        """Wait for all that a recording needs of these `Executable`s."""

    def is_ready(self, executables: Sequence[Any]) -> bool:
        """Whether these `BoundExecutable`s can be recorded without waiting. If not, the work for them starts."""

    def record(self, executables: Sequence[Any], changing: Mapping[Any, Collection[str]]) -> Recording:
        """`changing` names the arguments of some of the `BoundExecutable`s that will get other memories."""


class Queue(Protocol):
    """The back end's side of a `Stream`. Whoever gives it work holds the stream's lock."""

    def replay(self, executables: Sequence[Any]) -> None:
        """Enqueue each `BoundExecutable` in turn, and let their buffers know of the work."""

    def write(self, target: Region, data: np.ndarray) -> None:
        """Enqueue a copy of the bytes `data`, which the caller must not change afterwards. The host does not wait."""

    def copy(self, target: Region, source: Region, nbytes: int) -> None:
        """Enqueue a copy between two ranges of bytes that do not overlap."""

    def run_after(self, other: Any) -> None:
        """Make later work on this queue start after what the queue `other` holds so far. The host does not wait."""

    def finish(self) -> None:
        """Return when all the queued work has finished."""


class Backend(Protocol):
    name: str
    device: Any  # the `cl.device.Device` that planners ask about the hardware, or None for NumPy
    plan_cache: Any  # a `planning.choice.PlanCache`, or None
    # Whether kernels that no run needs may be compiled, to gain speed. With a compiled folder they may not.
    may_compile_ahead: bool

    @property
    def recorder(self) -> Recorder | None: ...

    @property
    def total_memory(self) -> int | None:
        """The bytes of the device's memory, or None if it has none of its own."""

    def allocate(self, nbytes: int) -> Buffer: ...

    def share(self, data: np.ndarray) -> Buffer:
        """A buffer over the host's bytes. It raises InvalidArgument if the device cannot use them in place."""

    def queue(self, profile: bool = False) -> Queue:
        """A new queue. Only one made with `profile` can time its kernels."""

    def implementations(self, op: Op) -> Sequence[Any]:
        """The `planning.implementation.Implementation`s of `op`, in the order in which dispatch asks them."""

    def sources(self, plan: Plan) -> tuple[str, ...]:
        """The generated source of each kernel of the plan. Nothing is compiled."""

    def build(self, plan: Plan) -> Executable:
        """Start to compile the plan."""
