"""Pinning the threads of the peers that use OpenMP, as PoCL's are pinned.

OpenMP's threads spin while they wait for each other. When any other task is runnable, such as a compile, Linux may put
two of them on one core. Every parallel loop then lasts a time slice of 4 to 8 ms, and the peer seems very slow.
"""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Iterator
from unittest import mock

MODULES = ("torch", "ncnn")  # each loads an OpenMP library of its own
SIDES = ("PyTorch", "oneDNN", "torch", "ncnn")  # how the names of their sides start

_first_core: set[int] | None = None  # where OpenMP expects the calling thread, if its own threads are pinned


def load_pinned() -> None:
    """Import the peers so that each of their worker threads gets a core. They must not have been imported yet.

    OpenMP pins the importing thread too, and every thread that is started later would inherit its one core. So that
    thread is set free again, and pinned only `while_running` such a peer.
    """
    global _first_core
    if not hasattr(os, "sched_setaffinity"):
        return
    cores = os.sched_getaffinity(0)
    importlib.import_module("numpy")  # first, since its BLAS counts the cores of the importing thread
    for name in MODULES:
        with mock.patch.dict(os.environ, OMP_PROC_BIND="true"):
            importlib.import_module(name)
        os.sched_setaffinity(0, cores)
    _first_core = {min(cores)}


@contextlib.contextmanager
def while_running(side_name: str) -> Iterator[None]:
    """Keep the calling thread off the cores of the side's other threads, if those are OpenMP's."""
    if _first_core is None or not side_name.startswith(SIDES):
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _first_core)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
