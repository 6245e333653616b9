"""Choosing implementations by name, for --impl, --skip-impl and PRIMLIB_SKIP_IMPL."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

# Names of earlier releases, which programs and tuning files may hold, each with the implementation that took over.
RENAMED = {"cl:matmul:runtime_cpu": "cl:matmul:panel_cpu"}


def current_name(name: str) -> str:
    """The name that an implementation has now."""
    return RENAMED.get(name, name) if isinstance(name, str) else name


def matching(names: Sequence[str], patterns: Iterable[str]) -> list[str]:
    """The names that some pattern matches, in their own order.

    A pattern that is a whole name matches only that name. Any other matches as a glob, or as a part of a name.
    """
    found = set()
    for pattern in patterns:
        if pattern in names:
            found.add(pattern)
        else:
            found.update(name for name in names if pattern in name or fnmatchcase(name, pattern))
    return [name for name in names if name in found]
