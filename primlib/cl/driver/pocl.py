"""PoCL's files.

PoCL writes each program's code to a folder, and loads it from there. As a cache that folder has no bound, and a damaged
file or a full disk aborts the process. So PoCL gets a temporary folder and is told to keep nothing, and its binaries go
to the disk cache like any other driver's.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path

from primlib.errors import DeviceError
from primlib.runtime import settings

PLATFORM = "Portable Computing Language"
WIDE = 65535  # work-items along one axis from which PoCL generates different code
ROOM = 16 * 2**20  # bytes that must be free before a build
RAM_DISK = Path("/dev/shm")
RAM_DISK_ROOM = 512 * 2**20  # bytes that must be free there for it to come first
MAP_LIMIT = Path("/proc/sys/vm/max_map_count")
_PREFIX = "primlib-pocl-"
BUILT = "_UNCACHED_"  # and six random characters: the folder of a program that was built from source
GENERIC = "0-0-0"  # the folder of a kernel's code for any launch
INTERRUPTED = "unable to rename temporary"  # in a build's log: LLVM deletes its files on a signal, such as Ctrl-C

# Where PoCL compiles. It is None if PoCL is absent, had started before, or was told by the user to keep its cache.
folder: Path | None = None
_builds = itertools.count()
_linking = threading.Lock()


@contextlib.contextmanager
def offering_folder() -> Iterator[dict[str, str]]:
    """Give the variables that make PoCL take a temporary folder. The drivers must start inside the `with` block."""
    global folder
    keeps_cache = os.environ.get("POCL_CACHE_DIR") or os.environ.get("POCL_KERNEL_CACHE") == "1"
    top = None if keeps_cache or os.name != "posix" else _temporary_folder()
    if top is None:
        yield {}
        return
    yield {"POCL_CACHE_DIR": str(top / "programs"), "POCL_KERNEL_CACHE": "0"}
    if (top / "programs").exists():  # PoCL creates it as it starts
        folder = top / "programs"
        weakref.finalize(tempfile, _remove, top, os.getpid())  # at the exit; unlike `atexit`, after the queues drain
    else:
        _remove(top, os.getpid())


def _temporary_folder() -> Path | None:
    """A new folder on a disk that may hold code, with room if one has any. It is locked until the process ends."""
    parents = [settings.cache_folder(), RAM_DISK]
    with contextlib.suppress(OSError):
        parents.insert(0, Path(tempfile.gettempdir()))
    if not os.environ.get("TMPDIR") and RAM_DISK.is_dir() and _free_bytes(RAM_DISK) >= RAM_DISK_ROOM:
        parents.insert(0, RAM_DISK)  # PoCL waits for the disk after each file that it writes
    roomy_first = sorted(parents, key=lambda parent: _free_bytes(parent) < ROOM)
    for parent in roomy_first:
        with contextlib.suppress(OSError):
            parent.mkdir(parents=True, exist_ok=True)
            if not os.statvfs(parent).f_flag & getattr(os, "ST_NOEXEC", 0):
                remove_abandoned(parent)
                top = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent)).resolve()
                _lock_until_exit(top)
                return top
    return None


def _lock_until_exit(top: Path) -> None:
    import fcntl

    fcntl.flock(os.open(top, os.O_RDONLY), fcntl.LOCK_SH)


def _restore_folder() -> None:
    """Make the folder again if a cleaner of temporary files has removed it. PoCL would fail every build."""
    assert folder
    top = folder.parent
    try:
        if not folder.exists():
            top.mkdir(0o700, parents=True, exist_ok=True)
            _lock_until_exit(top)
        if top.lstat().st_uid != os.geteuid():
            raise PermissionError(f"another user has taken {top}")
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise DeviceError(f"PoCL compiles in {folder}, which was removed and cannot be made again: {error}") from None


def remove_abandoned(parent: Path) -> None:
    """Remove the folders of processes that were killed. One without `programs` stays: it may be about to be locked."""
    import fcntl

    for programs in parent.glob(f"{_PREFIX}*/programs"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(programs.parent, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(programs.parent)


def _remove(top: Path, owner: int) -> None:
    """Remove the folder, unless this process is only a fork of its `owner`."""
    if os.getpid() == owner:
        shutil.rmtree(top, ignore_errors=True)


def _free_bytes(path: Path) -> int:
    """The free bytes on the disk that has this path, or would have it."""
    nearest = next(each for each in (path, *path.parents) if os.path.exists(each))
    return shutil.disk_usage(nearest).free


def check_room() -> None:
    """Refuse a build that would abort the process, as PoCL does if it cannot write a kernel's code or map it."""
    if folder:
        _restore_folder()
    free = _free_bytes(folder) if folder else ROOM
    if free < ROOM:
        raise DeviceError(f"PoCL compiles in {folder}, which has {free} bytes free; it needs {ROOM}, or another TMPDIR")
    # Each loaded kernel takes a few mappings. Counting them is slow, so it is done seldom, and only after many builds.
    with contextlib.suppress(OSError):
        limit = int(MAP_LIMIT.read_text())
        builds = next(_builds)
        is_due = builds >= limit // 8 and builds % (1 + limit // 1000) == 0
        if is_due and Path("/proc/self/maps").read_bytes().count(b"\n") > 0.9 * limit:
            raise DeviceError(f"PoCL's kernels have nearly used up this process's {limit} mappings; raise {MAP_LIMIT}")


def skip_generic_code(kernel: str) -> None:
    """Save PoCL a compile, before it is asked for the binary of a kernel that has run.

    PoCL would compile it again, for launches of any size. None will come: the source fixes the size of a group,
    and the cache's key says whether the grid is `WIDE`. So the code that has run is put in that place too.
    """
    assert folder
    with _linking, contextlib.suppress(OSError):
        for name in os.listdir(folder):
            codes = f"{folder}/{name}/{kernel}"
            if name.startswith(BUILT) and os.path.isdir(codes) and not os.path.exists(f"{codes}/{GENERIC}"):
                with contextlib.suppress(OSError, StopIteration):
                    library = next(Path(codes).glob("*/*.so"))
                    os.mkdir(f"{codes}/{GENERIC}")
                    shutil.copy(library, f"{codes}/{GENERIC}")  # a link would be loaded as the same library


def is_wide(global_size: Sequence[int]) -> bool:
    """Whether PoCL generates the code for wide grids. Version 3.1 overlooks the third axis."""
    return max(global_size[:2]) >= WIDE


def with_bitcode_hidden(binary: bytes) -> bytes:
    """A binary in which PoCL 3.1 does not find the program's LLVM bitcode. Parsing that is most of the time of a load.

    PoCL needs the bitcode only for a launch that the binary has no code for, and the cache's key rules that out.
    """
    return binary.replace(b"/program.bc", b"/program.no", 1)


def renamed(binary: bytes) -> tuple[bytes, str]:
    """The binary with a new name for its folder, and that name.

    PoCL tells programs apart by it. The one that it chose is short, so two could clash.
    """
    name = "_" + os.urandom(8).hex()[:15]
    return re.sub(BUILT.encode() + rb"\w{6}", name.encode(), binary, count=1), name
