"""The options that hold one value, not a list: how cases are run, and which."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from primlib.bench.parse import options as parse
from primlib.bench.parse.options import Parser
from primlib.bench.parse.pattern import basic_regex
from primlib.bench.report.template import check_template
from primlib.errors import InvalidArgument, check_choice
from primlib.runtime.engine import KINDS


@dataclass(frozen=True)
class Settings:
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

    @property
    def is_timed(self) -> bool:
        return self.mode in ("P", "CP", "F", "S")

    @property
    def compares(self) -> bool:
        return "all" in self.impl

    def reset(self) -> Settings:
        return replace(self, match=None, impl=(), skip_impl=())

    def with_option(self, name: str, text: str) -> Settings:
        """An empty `text` restores the default."""
        field = name.replace("-", "_")
        value: Any = SETTINGS[name](text) if text else getattr(Settings, field, None)
        return self if name in _WITHOUT_EFFECT else replace(self, **{field: value})


def _engine(text: str) -> str:
    kind, colon, index = text.lower().partition(":")
    check_choice("the engine", kind, KINDS)
    if colon:
        parse.natural(index)
    return text.lower()


def _names(text: str) -> tuple[str, ...]:
    names = tuple(name.strip(parse.QUOTES + "'") for name in text.split(","))
    if "" in names:
        raise InvalidArgument("an implementation's name is empty")
    return names


# They steer benchdnn's insides.
_WITHOUT_EFFECT = ("allow-enum-tags-only", "attr-same-pd-check", "fast-ref", "mem-check")
SETTINGS: dict[str, Parser] = {
    "mode": parse.choice(("C", "P", "CP", "F", "L", "I", "R", "B", "S"), pc="CP"),
    "engine": _engine,
    **dict.fromkeys(("verbose", "start", "max-ms-per-prb", "fix-times-per-prb"), parse.natural),
    "perf-template": check_template,
    "match": basic_regex,
    **dict.fromkeys(("impl", "skip-impl"), _names),
    **dict.fromkeys(_WITHOUT_EFFECT, parse.boolean),
}
