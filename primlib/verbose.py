"""PRIMLIB_VERBOSE: what the library prints, on standard error."""

from __future__ import annotations

import os
import sys

from primlib.errors import check_choice


def enabled(topic: str) -> bool:
    words = os.environ.get("PRIMLIB_VERBOSE", "").lower().replace(",", " ").split()
    for word in words:
        check_choice("PRIMLIB_VERBOSE", word, ("profile", "dispatch", "all", "none", "0"))
    return topic in words or "all" in words


def log(topic: str, text: str) -> None:
    print("\n".join(f"primlib:{topic}: {line}" for line in text.splitlines()), file=sys.stderr)
