"""Choosing implementations by name, for --impl, --skip-impl and PRIMLIB_SKIP_IMPL."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase


def matching(names: Sequence[str], patterns: Iterable[str]) -> list[str]:
    """In the order of `names`. A pattern is a whole name, or else a glob or a part of a name."""
    found = set()
    for pattern in patterns:
        found |= {pattern} if pattern in names else {n for n in names if pattern in n or fnmatchcase(n, pattern)}
    return [name for name in names if name in found]
