"""PRIMLIB_VERBOSE: what the library prints, on standard error."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from primlib.runtime import settings

# One of these follows the measurements in a profile line. `primlib bench --replay` finds the line's problem by them.
ARGUMENTS = ", bench "
NO_ARGUMENTS = ", not for bench: "


def log(topic: str, text: str) -> None:
    """Print `text`, with the topic ahead of each of its lines."""
    print("\n".join(f"primlib:{topic}: {line}" for line in text.splitlines()), file=sys.stderr)


@contextlib.contextmanager
def host_reorder(src: object, dst: object) -> Iterator[None]:
    """Time a change of layout that NumPy makes, which is no primitive but costs time like one."""
    start = time.perf_counter()
    yield
    if settings.is_verbose("profile"):
        log("profile", f"reorder on the host from {src} to {dst}, {(time.perf_counter() - start) * 1e3:.4f} ms")
