"""The implementations that dispatch sees: plug-ins, then the built-in ones, less those of PRIMLIB_SKIP_IMPL.

The built-in implementations of an op are listed by the module of `primlib.cl.ops` that `Op.family` names, in its
`IMPLEMENTATIONS`. That module is imported when the first op of its family is dispatched.
"""

from __future__ import annotations

import difflib
import functools
import importlib
import importlib.util
import pkgutil
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib import metadata
from types import ModuleType
from typing import Any, NoReturn

from primlib import primitives
from primlib.attr import Attr
from primlib.cl import ops
from primlib.cl.device import Device
from primlib.cl.relaid import with_relaid
from primlib.errors import InvalidArgument
from primlib.op import Op
from primlib.planning.composed import composed_implementations
from primlib.planning.implementation import Implementation
from primlib.planning.require import Declined, require
from primlib.planning.restated import restated_implementations, restated_name
from primlib.planning.selection import matching
from primlib.primitives.composed import Composed
from primlib.primitives.restate import Restatable
from primlib.runtime import settings
from primlib.runtime.plan import Plan

ENTRY_POINTS = "primlib.plugins"

Lists = dict[type[Op], list[Implementation]]  # each in the order in which dispatch asks them
BUILT_IN: Lists = {}  # of the families that have been loaded
PLUGGED: Lists = {}

_loading_plugins = threading.RLock()
_plugins_are_loaded = False


def implementations(op: Op) -> Sequence[Implementation]:
    """The implementations of `op`, in order. One that the user skips stays in the list, and declines."""
    load_entry_points()
    found = [*PLUGGED.get(type(op), ()), *_own(op)]
    patterns = settings.skipped_implementations()
    if not patterns:
        return found
    warn_of_unknown(settings.SKIP_IMPL, patterns)
    skipped = matching([each.name for each in found], patterns)
    return [replace(each, planner=_decline_as_skipped) if each.name in skipped else each for each in found]


def _own(op: Op) -> list[Implementation]:
    """The implementations that are not plug-ins for this very op."""
    if isinstance(op, Restatable):
        return restated_implementations(op, implementations)
    if isinstance(op, Composed):
        return composed_implementations(op, implementations)
    return built_in(type(op))


def has_plugins() -> bool:
    load_entry_points()
    return bool(PLUGGED)


def may_use_plugin(op: Op) -> bool:
    """Whether a plug-in could compute `op`, or another op that it runs as."""
    return has_plugins() and (isinstance(op, (Restatable, Composed)) or type(op) in PLUGGED)


def _decline_as_skipped(*problem: Any) -> NoReturn:
    raise Declined(f"{settings.SKIP_IMPL} leaves it out")


def built_in(kind: type[Op]) -> list[Implementation]:
    """The built-in implementations of a class of ops. An op that primlib does not know has none."""
    if kind not in BUILT_IN and kind.family.isidentifier():
        name = f"{ops.__name__}.{kind.family}"
        if importlib.util.find_spec(name) is not None:
            _add_family(importlib.import_module(name))
    return BUILT_IN.get(kind, [])


def all_built_in() -> Lists:
    """`BUILT_IN`, with every family loaded."""
    for family in _modules_of(ops):
        _add_family(family)
    return BUILT_IN


def _add_family(family: ModuleType) -> None:
    from primlib.cl.stages import with_stages  # it loads planners, which a warm start does without

    for kind, listed in family.IMPLEMENTATIONS.items():
        listed = with_relaid(listed, implementations)
        BUILT_IN.setdefault(kind, [with_stages(kind, _within_gpu_limits(each), implementations) for each in listed])


def _modules_of(package: ModuleType) -> list[ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    return [importlib.import_module(f"{package.__name__}.{name}") for name in names]


def _within_gpu_limits(implementation: Implementation) -> Implementation:
    """The implementation, made to decline where post-ops bring more arguments than a GPU's kernel may have.

    A CPU's driver states such a limit too, but has none. A GPU's launches are also kept short.
    """
    from primlib.cl.watchdog import with_short_launches

    def planner(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        limit = device.max_parameters
        for plan in implementation.planner(op, attr, device):
            if not device.is_cpu:
                needed = max((launch.parameter_bytes for launch in plan.launches), default=0)
                require(needed <= limit, f"a kernel has {needed} bytes of arguments; the device takes at most {limit}")
                plan = with_short_launches(plan, op, device, implementation.is_generic)
            yield plan

    return replace(implementation, planner=planner)


def plug(kind: type[Op], implementation: Implementation) -> None:
    """Put an implementation ahead of all others for `kind`. It replaces an earlier plug-in of the same name."""
    if implementation.name in _names(all_built_in().values()):
        raise InvalidArgument(f"name is {implementation.name!r}; it must differ from the built-in implementations'")
    others = [each for each in PLUGGED.get(kind, ()) if each.name != implementation.name]
    PLUGGED[kind] = [implementation, *others]


def load_entry_points() -> None:
    """Import the installed plug-ins, once. One may itself dispatch as it loads, and a broken one costs a warning."""
    global _plugins_are_loaded
    with _loading_plugins:
        if _plugins_are_loaded:
            return
        _plugins_are_loaded = True
        for entry in sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda entry: entry.name):
            try:
                entry.load()
            except Exception as error:
                warnings.warn(f"the plug-in {entry.value} did not load: {error!r}", RuntimeWarning, stacklevel=1)


@functools.cache
def warn_of_unknown(setting: str, patterns: tuple[str, ...]) -> None:
    """Warn of each pattern that matches no implementation. It is no error, because names change between versions."""
    for pattern in unknown_patterns(patterns) if patterns else ():
        kernels = sorted({name.rpartition(":")[2] for name in _known_names()})
        close = difflib.get_close_matches(pattern.rpartition(":")[2][:100], kernels, 1)
        hint = f"did you mean {close[0]}?" if close else "`primlib dispatch` names those of a problem"
        warnings.warn(f"{setting} has {pattern!r}, which matches no implementation; {hint}", stacklevel=1)


def unknown_patterns(patterns: Iterable[str]) -> list[str]:
    """Return the patterns that match no implementation of any op."""
    known = _known_names()
    return [pattern for pattern in patterns if not matching(known, [pattern])]


def _known_names() -> list[str]:
    load_entry_points()
    names = _names([*all_built_in().values(), *PLUGGED.values()])
    return names + [restated_name(name, family) for family in _restated_families() for name in names]


def _names(lists: Iterable[Sequence[Implementation]]) -> list[str]:
    names: set[str] = set()
    for listed in lists:
        names.update(implementation.name for implementation in listed)
    return sorted(names)


def _restated_families() -> set[str]:
    """The families whose ops borrow the implementations of others."""
    families = set()
    for module in _modules_of(primitives):
        for member in vars(module).values():
            if isinstance(member, type) and issubclass(member, (Restatable, Composed)) and member.family:
                families.add(member.family)
    return families
