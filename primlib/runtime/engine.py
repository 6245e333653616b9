"""Engines: a choice of back end and device."""

from __future__ import annotations

from primlib.errors import InvalidArgument, check_choice, check_int, check_type
from primlib.runtime import settings
from primlib.runtime.backend import Backend
from primlib.runtime.loading import open_backend

KINDS = ("auto", "gpu", "opencl", "opencl-cpu", "cpu")


class Engine:
    """A device to compute on. Engines on the same device with the same settings are equal, and share memories.

    `kind` is "gpu", "opencl-cpu", "opencl" (either, GPUs first), "cpu" (the NumPy reference), or "auto" for the best
    of these. It may end in ":INDEX", and defaults to `PRIMLIB_ENGINE`. `threads` limits an OpenCL CPU device, and
    defaults to `PRIMLIB_NUM_THREADS`. With `winograd=False`, no convolution on this engine runs Winograd's algorithm.
    That defaults to `PRIMLIB_WINOGRAD`.
    """

    def __init__(
        self, kind: str | None = None, index: int = 0, *, threads: int | None = None, winograd: bool | None = None
    ) -> None:
        if kind is None:
            kind, index = _kind_and_index(settings.ENGINE, settings.engine_kind() or "auto", index)
        else:
            kind, index = _kind_and_index("kind", kind, index)
        threads = settings.num_threads() if threads is None else check_int("threads", threads, 1)
        self.winograd = settings.allows_winograd() if winograd is None else check_type("winograd", winograd, bool)
        self.backend = open_backend(kind, index, threads)

    @classmethod
    def from_backend(cls, backend: Backend) -> Engine:
        """The engine of a back end that is already open, such as a device profile's."""
        engine = cls.__new__(cls)
        engine.backend = backend
        engine.winograd = settings.allows_winograd()
        return engine

    @property
    def name(self) -> str:
        return self.backend.name

    @property
    def has_f64(self) -> bool:
        device = self.backend.device
        return device is None or device.has_f64

    @property
    def max_allocation(self) -> int | None:
        """The most bytes that one memory may have, or None if only the host's memory limits it."""
        device = self.backend.device
        return None if device is None else device.max_allocation

    @property
    def shares_host_memory(self) -> bool:
        """Whether kernels can work on a NumPy array in place, as `Memory.from_numpy(copy=False)` needs."""
        device = self.backend.device
        return device is None or device.is_cpu

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and self.backend is other.backend and self.winograd == other.winograd

    def __hash__(self) -> int:
        return id(self.backend)

    def __repr__(self) -> str:
        return f"<Engine {self.name}>" if self.winograd else f"<Engine {self.name}, winograd=False>"


def _kind_and_index(name: str, kind: str, index: int) -> tuple[str, int]:
    """Check both, and split a kind such as "gpu:1". Errors call the kind `name`."""
    if isinstance(kind, str) and ":" in kind:
        if index:
            raise InvalidArgument(f"{name} is {kind!r} and index is {index!r}; give the index only once")
        kind, _, number = kind.partition(":")
        index = settings.parse_int(f"the index in {name}", number, 0)
    return check_choice(name, kind, KINDS), check_int("index", index, 0)
