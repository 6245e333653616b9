"""Engines: a choice of back end and device."""

from __future__ import annotations

import importlib
import os
import warnings

from primlib.errors import DeviceError, InvalidArgument, check_choice, check_int
from primlib.runtime.backend import Backend

KINDS = ("auto", "gpu", "opencl", "opencl-cpu", "cpu")


class Engine:
    """A device to compute on. Engines on the same device with the same settings are equal, and share memories.

    `kind` is "gpu", "opencl-cpu", "opencl" (either, GPUs first), "cpu" (the NumPy reference), or "auto" for the best
    of these. It may end in ":INDEX", and defaults to `PRIMLIB_ENGINE`. `threads` limits an OpenCL CPU device, and
    defaults to `PRIMLIB_NUM_THREADS`.
    """

    def __init__(self, kind: str | None = None, index: int = 0, *, threads: int | None = None) -> None:
        name = "kind"
        if kind is None:
            name, kind = "PRIMLIB_ENGINE", os.environ.get("PRIMLIB_ENGINE", "").strip().lower() or "auto"
        if isinstance(kind, str) and ":" in kind:
            if index:
                raise InvalidArgument(f"{name} is {kind!r} and index is {index!r}; give the index only once")
            kind, _, number = kind.partition(":")
            index = _parse_int(f"the index in {name}", number, 0)
        check_choice(name, kind, KINDS)
        index = check_int("index", index, 0)
        if threads is not None:
            threads = check_int("threads", threads, 1)
        elif number := os.environ.get("PRIMLIB_NUM_THREADS", "").strip():
            threads = _parse_int("PRIMLIB_NUM_THREADS", number, 1)
        self.backend = _open(kind, index, threads)

    @classmethod
    def _on(cls, backend: Backend) -> Engine:
        engine = cls.__new__(cls)
        engine.backend = backend
        return engine

    @property
    def name(self) -> str:
        return self.backend.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and self.backend is other.backend

    def __hash__(self) -> int:
        return id(self.backend)

    def __repr__(self) -> str:
        return f"<Engine {self.name}>"


def _parse_int(name: str, text: str, low: int) -> int:
    return check_int(name, int(text) if text.isdecimal() and len(text) < 20 else text, low)


def _open(kind: str, index: int, threads: int | None) -> Backend:
    if kind == "cpu":
        if index:
            raise InvalidArgument(f"index is {index}; the cpu engine has only index 0")
        return importlib.import_module("primlib.cpu.backend").BACKEND
    opencl = importlib.import_module("primlib.cl.driver.backend")
    try:
        return opencl.open_backend("opencl" if kind == "auto" else kind, index, threads)
    except DeviceError as error:
        if kind != "auto" or index or opencl.find_devices():
            raise
        warnings.warn(f"primlib is using its slow NumPy reference: {error}", RuntimeWarning, stacklevel=1)
        return _open("cpu", 0, None)
