"""The tuning file: the fastest plan of each problem that `primlib tune` has timed, for each device and driver.

An entry only names a plan that an implementation offers anyway, so no file can make a result wrong.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import shutil
import stat
import uuid
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from primlib.attr import Attr
from primlib.codec import problem_key
from primlib.errors import InvalidArgument
from primlib.op import Op
from primlib.runtime import settings

FORMAT = {"format": "primlib tuning", "version": 1}
MAX_BYTES = 64 * 2**20

Devices = dict[str, dict[str, Any]]  # entries by device key, then by problem key


def lookup(device: Any, op: Op, attr: Attr) -> tuple[str, str] | None:
    """The name of the implementation and the label of the plan that are stored for this problem, if any are."""
    entries = _entries(device)
    if not entries:
        return None
    match entries.get(problem_key(op, attr)):
        case {"impl": str(impl), "plan": str(plan)}:
            return impl, plan
    return None


def digest(device: Any) -> str:
    """A hash of all that is stored for the device, for the key of what dispatch has chosen for a whole program."""
    return hashlib.sha256(json.dumps(_entries(device)).encode()).hexdigest()


def _entries(device: Any) -> dict[str, Any]:
    file = settings.tuning_file()
    try:
        status = file.stat()
    except OSError:
        return {}
    if not status.st_size:  # such as /dev/null
        return {}
    return _cached(file, status.st_ino, status.st_mtime_ns, status.st_size).get(device_key(device), {})


def store(device: Any, op: Op, attr: Attr, entry: Mapping[str, Any]) -> None:
    """Add an entry. Writers take turns, and a reader sees either the old file or the new."""
    with locked() as file:
        try:
            devices = _read(file)
        except FileNotFoundError:
            devices = {}
        except ValueError as error:
            kept = file.rename(f"{file}.{uuid.uuid4().hex[:8]}.unreadable")
            warnings.warn(f"{file} was moved to {kept}: {error}", stacklevel=1)
            devices = {}
        devices.setdefault(device_key(device), {})[problem_key(op, attr)] = dict(entry)
        _replace(file, json.dumps(FORMAT | {"devices": devices}, indent=1))


def _replace(file: Path, text: str) -> None:
    """Write `text` beside the file and rename it, so that a crash leaves either the old file or the new."""
    if len(text) > MAX_BYTES:
        raise InvalidArgument(f"{file} would outgrow its limit of {MAX_BYTES} bytes; set another PRIMLIB_TUNING_FILE")
    partial = Path(f"{file}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        with contextlib.suppress(OSError):  # others may share the file
            shutil.copymode(file, partial)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def locked() -> Iterator[Path]:
    """Lock the tuning file for this writer alone, and give its path. It raises if nothing can be stored there."""
    from filelock import FileLock

    file = Path(os.path.realpath(settings.tuning_file()))
    if file.exists() and not file.is_file():
        raise InvalidArgument(f"the tuning file is {file}; it must be a regular file")
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):
        yield file


@functools.lru_cache(1)
def _cached(file: Path, *stamp: int) -> Devices:
    """The file's entries. They are read again when the `stamp`, which tells its versions apart, changes."""
    try:
        return _read(file)
    except (OSError, ValueError) as error:
        warnings.warn(f"the tuning file {file} is ignored: {error}", RuntimeWarning, stacklevel=1)
        return {}


def _read(file: Path) -> Devices:
    status = file.stat()
    if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_BYTES:
        raise ValueError(f"it is not a regular file of at most {MAX_BYTES} bytes")
    try:
        text = file.read_text(encoding="utf-8-sig").strip()
        if not text:
            return {}
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not JSON in UTF-8: {error}") from None
    match content:
        case {"devices": dict(devices)} if FORMAT.items() <= content.items():
            return {key: entries for key, entries in devices.items() if isinstance(entries, dict)}
    raise ValueError(f"it is not a tuning file of version {FORMAT['version']}")


def device_key(device: Any) -> str:
    return f"{device.name}; {device.driver}; {device.compute_units} units; {device.family} kernels"
