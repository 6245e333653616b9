"""PRIMLIB_VERBOSE: what the library prints, on standard error."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from primlib.errors import check_choice

# What ends the measurements of a profile line, by which `primlib bench --replay` finds its problem.
ARGUMENTS, NO_ARGUMENTS = ", bench ", ", not for bench: "


def enabled(topic: str) -> bool:
    words = os.environ.get("PRIMLIB_VERBOSE", "").lower().replace(",", " ").split()
    for word in words:
        check_choice("PRIMLIB_VERBOSE", word, ("profile", "dispatch", "all", "none", "0"))
    return topic in words or "all" in words


def log(topic: str, text: str) -> None:
    print("\n".join(f"primlib:{topic}: {line}" for line in text.splitlines()), file=sys.stderr)


@contextlib.contextmanager
def host_reorder(src: object, dst: object) -> Iterator[None]:
    """Around a change of layout that NumPy makes, which is no primitive but costs time like one."""
    start = time.perf_counter()
    yield
    if enabled("profile"):
        log("profile", f"reorder on the host from {src} to {dst}, {(time.perf_counter() - start) * 1e3:.4f} ms")
