"""primlib's environment variables. This is the only module that reads them, and it reads each when it is asked."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from primlib.errors import check_choice, check_int

ENGINE = "PRIMLIB_ENGINE"
NUM_THREADS = "PRIMLIB_NUM_THREADS"
KERNELS = "PRIMLIB_KERNELS"
VERBOSE = "PRIMLIB_VERBOSE"
SKIP_IMPL = "PRIMLIB_SKIP_IMPL"
WINOGRAD = "PRIMLIB_WINOGRAD"
CACHE_DIR = "PRIMLIB_CACHE_DIR"
PLAN_CACHE = "PRIMLIB_PLAN_CACHE"
RECORD = "PRIMLIB_RECORD"
TUNING_FILE = "PRIMLIB_TUNING_FILE"


def engine_kind() -> str | None:
    """The kind of engine that `Engine()` opens, such as "gpu:1", if the user chose one."""
    return _read(ENGINE).strip().lower() or None


def num_threads() -> int | None:
    """How many threads an OpenCL CPU device may use, if the user set a limit."""
    text = _read(NUM_THREADS).strip()
    return parse_int(NUM_THREADS, text, 1) if text else None


def kernel_family() -> str | None:
    """The kernel family, "cpu" or "gpu", if the user forces one in place of the device's own."""
    family = _read(KERNELS).strip().lower()
    return check_choice(KERNELS, family, ("cpu", "gpu")) if family else None


def is_verbose(topic: str) -> bool:
    """Whether the library prints about `topic`, which is "profile" or "dispatch"."""
    words = _split(_read(VERBOSE).lower())
    for word in words:
        check_choice(VERBOSE, word, ("profile", "dispatch", "all", "none", "0"))
    return topic in words or "all" in words


def skipped_implementations() -> tuple[str, ...]:
    """Patterns for the names of the OpenCL implementations that dispatch must leave out."""
    return _split(_read(SKIP_IMPL))


def allows_winograd() -> bool:
    """Whether an engine may run Winograd's algorithm, unless it is told otherwise."""
    text = _read(WINOGRAD).strip().lower() or "1"
    return check_choice(WINOGRAD, text, ("0", "1", "off", "on", "false", "true")) in ("1", "on", "true")


def caches_plans() -> bool:
    """Whether plans and models are kept on disk."""
    return check_choice(PLAN_CACHE, _read(PLAN_CACHE).strip() or "1", ("0", "1")) == "1"


def records_runs() -> bool:
    """Whether repeated runs may do without their own launches, by a program's recording or by direct calls."""
    return check_choice(RECORD, _read(RECORD).strip() or "1", ("0", "1")) == "1"


def cache_folder() -> Path:
    """The folder that holds the disk caches."""
    chosen = _read(CACHE_DIR) or _default_cache_folder(_read("HOME"), _read("XDG_CACHE_HOME"))
    return Path(os.path.abspath(os.path.expanduser(chosen)))


@functools.lru_cache(1)
def _default_cache_folder(*variables: str) -> str:
    """The system's place for caches. Every dispatch asks, so it is looked up only when the `variables` change."""
    import platformdirs  # `import primlib` must not pay for it

    return platformdirs.user_cache_dir("primlib")


def tuning_file() -> Path:
    chosen = _read(TUNING_FILE)
    return Path(os.path.expanduser(chosen)) if chosen else cache_folder() / "tuning-v1.json"


def given(*names: str) -> dict[str, str]:
    """The text of each of these variables that is set, for a command line that repeats a run."""
    return {name: os.environ[name] for name in names if name in os.environ}


def parse_int(name: str, text: str, low: int) -> int:
    """The integer that `text` spells, which must be at least `low`. The error for anything else shows the text."""
    is_integer = text.isdecimal() and len(text) < 20
    return check_int(name, int(text) if is_integer else text, low)


def _read(name: str) -> str:
    return os.environ.get(name, "")


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").split())
