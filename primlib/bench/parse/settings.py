"""The options that hold one value, not a list. They say which cases are run, and how."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from primlib.bench.notation import options as parse
from primlib.bench.notation.options import Parser
from primlib.bench.parse.pattern import basic_regex
from primlib.bench.parse.perf_template import check_template
from primlib.errors import InvalidArgument, check_choice, check_int
from primlib.runtime.engine import KINDS


@dataclass(frozen=True)
class LoggedTimes:
    """What oneDNN's log says about one problem."""

    best_ms: float
    total_ms: float  # of all its runs
    device: str


@dataclass(frozen=True)
class RunSettings:
    """The value of each such option, under its name. The modes are benchdnn's:

    C checks, P times, CP does both, F times briefly, S times a single run, L only lists, I only creates the primitive,
    R only runs it, and B checks that two runs agree bit for bit.
    """

    mode: str = "C"
    engine: str | None = None
    verbose: int = 0
    start: int = 0
    max_ms_per_prb: int = 3000
    fix_times_per_prb: int = 0
    perf_template: str = ""
    match: re.Pattern[str] | None = None
    impl: tuple[str, ...] = ()
    skip_impl: tuple[str, ...] = ()
    global_impl: tuple[str, ...] = ()
    global_skip_impl: tuple[str, ...] = ()
    check_ref_impl: bool = False
    repeats_per_prb: int = 1
    cold_cache: str = "none"
    logged: LoggedTimes | None = None  # no option sets this, but --replay does

    @property
    def is_timed(self) -> bool:
        return self.mode in ("P", "CP", "F", "S")

    @property
    def compares_implementations(self) -> bool:
        return "all" in self.impl

    def reset(self) -> RunSettings:
        """Return the settings after --reset, which leaves the mode, the engine and the timing as they are."""
        return replace(self, match=None, impl=(), skip_impl=())

    def with_option(self, name: str, text: str) -> RunSettings:
        """Return the settings after `--name=text`. Empty text restores the default."""
        field = name.replace("-", "_")
        value: Any = SETTINGS[name](text) if text else getattr(RunSettings, field, None)
        return replace(self, **{field: value})

    def under_global_filters(self) -> RunSettings:
        """Return the settings with --global-impl and --global-skip-impl, if given, in place of the local filters."""
        if not self.global_impl and not self.global_skip_impl:
            return self
        return replace(self, impl=self.global_impl, skip_impl=self.global_skip_impl)


def _parse_engine(text: str) -> str:
    kind, colon, index = text.lower().partition(":")
    check_choice("the engine", kind, KINDS)
    if colon:
        parse.natural(index)
    return text.lower()


def _parse_names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip(parse.QUOTES + "'") for name in text.split(","))
    if "" in names:
        raise InvalidArgument("an implementation's name is empty")
    return names


def _parse_cold_cache(text: str) -> str:
    """Read MODE[+tlb[:SIZE]]. The extension adds nothing, since emptying the caches also empties the TLB."""
    mode = re.sub(r"\+tlb(:[0-9.]+[mg])?$", "", text.lower())
    return check_choice("the mode", mode, ("none", "wei", "all"))


SETTINGS: dict[str, Parser] = {
    "mode": parse.choice(("C", "P", "CP", "F", "L", "I", "R", "B", "S"), pc="CP"),
    "engine": _parse_engine,
    "verbose": parse.natural,
    "start": parse.natural,
    "max-ms-per-prb": parse.natural,
    "fix-times-per-prb": parse.natural,
    "perf-template": check_template,
    "match": basic_regex,
    "impl": _parse_names,
    "skip-impl": _parse_names,
    "global-impl": _parse_names,
    "global-skip-impl": _parse_names,
    "check-ref-impl": parse.boolean,
    "repeats-per-prb": lambda text: check_int("the count", parse.natural(text), 1),
    "cold-cache": _parse_cold_cache,
}
