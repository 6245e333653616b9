"""The implementations that dispatch sees: plug-ins, then the built-in ones, less those of PRIMLIB_SKIP_IMPL."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import metadata
from typing import Any, NoReturn

from primlib.cl.implementations import IMPLEMENTATIONS
from primlib.errors import InvalidArgument
from primlib.op import Op
from primlib.planning.implementation import Implementation
from primlib.planning.require import Declined
from primlib.planning.restated import restated_implementations
from primlib.planning.selection import matching
from primlib.primitives.restate import Restatable
from primlib.runtime import settings

ENTRY_POINTS = "primlib.plugins"
PLUGGED: dict[type[Op], list[Implementation]] = {}

_loading = threading.RLock()
_loaded = False


def implementations(op: Op) -> Sequence[Implementation]:
    load_entry_points()
    built_in = (
        restated_implementations(op, implementations) if isinstance(op, Restatable) else IMPLEMENTATIONS[type(op)]
    )
    found = [*PLUGGED.get(type(op), ()), *built_in]
    patterns = settings.skipped_implementations()
    warn_of_unknown(settings.SKIP_IMPL, patterns)
    skipped = matching([each.name for each in found], patterns)
    return [replace(each, planner=_skip) if each.name in skipped else each for each in found]


def _skip(*problem: Any) -> NoReturn:
    raise Declined("PRIMLIB_SKIP_IMPL leaves it out")


def plug(kind: type[Op], implementation: Implementation) -> None:
    """Put it ahead of all others. It replaces an earlier plug-in of the same name."""
    if implementation.name in _names(IMPLEMENTATIONS.values()):
        raise InvalidArgument(f"name is {implementation.name!r}; it must differ from the built-in implementations'")
    PLUGGED[kind] = [implementation, *(each for each in PLUGGED.get(kind, ()) if each.name != implementation.name)]


def load_entry_points() -> None:
    """Once. A plug-in may itself dispatch as it loads, and one that is broken costs only a warning."""
    global _loaded
    with _loading:
        if _loaded:
            return
        _loaded = True
        for entry in sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
            try:
                entry.load()
            except Exception as error:
                warnings.warn(f"the plug-in {entry.value} did not load: {error!r}", RuntimeWarning, stacklevel=1)


@functools.cache
def warn_of_unknown(setting: str, patterns: tuple[str, ...]) -> None:
    """Not an error, because names change between versions, and benchdnn's files skip oneDNN's own."""
    load_entry_points()
    names = _names([*IMPLEMENTATIONS.values(), *PLUGGED.values()])
    families = {"", *(f"{family}:" for family in _families(Restatable))}
    every = [name.replace(":", f":{family}", 1) for name in names for family in families]
    for pattern in patterns:
        if not matching(every, [pattern]):
            warnings.warn(f"{setting} has {pattern!r}, which matches none of {', '.join(names)}", stacklevel=1)


def _names(lists: Iterable[Sequence[Implementation]]) -> list[str]:
    return sorted({implementation.name for each in lists for implementation in each})


def _families(kind: type[Restatable]) -> set[str]:
    own = {kind.family} if hasattr(kind, "family") else set()
    return own.union(*map(_families, kind.__subclasses__()))
