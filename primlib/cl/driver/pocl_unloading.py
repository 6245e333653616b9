"""Unloading the code of released programs, which PoCL 3.1 fails to do.

PoCL loads each kernel as a shared library, and unloads those that no launch holds. But the threaded driver of 3.1 takes
two holds for each launch and gives back one, so it unloads nothing, and a process runs out of mappings. As PoCL never
closes such a library, primlib may do so. It only has to be sure that PoCL will never call into it again:

- The program's Python object is gone, and so is its folder, which PoCL removes after the program's last launch.
- No later program has the same name, by which PoCL would find the old addresses.
"""

from __future__ import annotations

import _ctypes
import contextlib
import os
import re
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from primlib.cl.driver import pocl

SWEEP_EVERY = 256  # programs

_lock = threading.Lock()
_built_names: set[str] = set()  # of all the programs that were built from source
_released: list[str] = []  # since the last sweep
_released_earlier: set[str] = set()


def is_needed(device: Any) -> bool:
    """Whether the device is one that leaks. Any other closes its own libraries, and must not find them closed."""
    is_threaded = device.name.startswith("pthread-")
    return pocl.folder is not None and is_threaded and re.match(r"3\.1\b", device.driver_version) is not None


def build_under_new_name(build: Callable[[], Any]) -> tuple[Any, str | None]:
    """Build a program from source, and return it with its name, if that can be told.

    PoCL draws six random characters, so the name may be that of an earlier program. The build is then repeated.
    """
    assert pocl.folder
    clashing = []  # held, so that their names are not drawn again
    with _lock:
        while True:
            before = set(os.listdir(pocl.folder))
            program = build()
            names = {name for name in os.listdir(pocl.folder) if name.startswith(pocl.BUILT)} - before
            if names.isdisjoint(_built_names):
                _built_names.update(names)
                return program, names.pop() if len(names) == 1 else None
            clashing.append(program)


def unload_after(owner: object, name: str) -> None:
    """Unload the program of this name some time after `owner`, which holds it, has gone."""
    weakref.finalize(owner, _released.append, name).atexit = False
    if len(_released) >= SWEEP_EVERY:
        _sweep()


def _sweep() -> None:
    """Unload the programs that had been released by the sweep before this one, and have had their last launch."""
    assert pocl.folder
    with _lock:
        finished = {name for name in _released_earlier if not (pocl.folder / name).exists()}
        for name, library in _loaded_libraries():
            if name in finished:
                _close(library)
        _released_earlier.difference_update(finished)
        while _released:
            _released_earlier.add(_released.pop())


def _loaded_libraries() -> set[tuple[str, str]]:
    """The program's name and the path of each library that a launch has loaded. PoCL itself closes the generic ones."""
    pattern = rf"({re.escape(str(pocl.folder))}/(\w+)/\w+/(?!{pocl.GENERIC})[^/\n]+/\w+\.so)"
    with contextlib.suppress(OSError):
        return {(name, path) for path, name in re.findall(pattern, os.fsdecode(Path("/proc/self/maps").read_bytes()))}
    return set()


def _close(library: str) -> None:
    """Give up every reference to a library. PoCL takes one each time that a launch is wider than all before."""
    with contextlib.suppress(OSError):  # the library is no longer loaded
        while True:
            handle = _ctypes.dlopen(library, os.RTLD_NOW | os.RTLD_NOLOAD)
            _ctypes.dlclose(handle)
            _ctypes.dlclose(handle)
