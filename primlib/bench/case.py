"""One problem under one combination of options."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, replace
from functools import cached_property

from primlib.attr import Attr
from primlib.bench.driver import Driver
from primlib.bench.overrides import OVERRIDES, overridden_attr, overridden_op
from primlib.bench.parse.attributes import ATTRIBUTES, given_values, make_attr
from primlib.bench.parse.options import Option, Values
from primlib.bench.parse.problems import Problem
from primlib.bench.settings import Settings
from primlib.dtypes import DTYPES
from primlib.errors import Error, Unimplemented
from primlib.op import Op
from primlib.planning.dispatch import dispatch
from primlib.planning.primitive import PrimitiveDesc
from primlib.planning.selection import matching
from primlib.runtime.engine import Engine

_SHELL_SAFE = re.compile(r'[\w+=:,./-]+("[\w+=:,./*-]*")?', re.ASCII)


class Skipped(Error):
    """The case is not to be run."""


@dataclass(frozen=True)
class Case:
    """`op` and `attr` are built on first use, and raise Skipped, Unimplemented or InvalidArgument."""

    driver: Driver
    problem: Problem
    values: Values
    spelled: tuple[str, ...]  # the options that are not at their default
    settings: Settings
    where: str  # "FILE:LINE: " in a batch file
    index: int = 0  # its position in the run
    plugins: tuple[str, ...] = ()  # that the run has loaded

    @property
    def name(self) -> str:
        return self.problem.name

    @property
    def count(self) -> int:
        """How often the layer occurs in its network: the N of a name that ends in *N."""
        match = re.search(r"\*0*([1-9][0-9]{0,8})'?$", self.name)
        return int(match[1]) if match else 1

    @property
    def inplace(self) -> bool:
        return self.values.get("inplace", False)

    @property
    def words(self) -> list[str]:
        """The arguments that run this case alone."""
        settings = self.settings
        chosen = {"engine": settings.engine, "impl": ",".join(settings.impl), "skip-impl": ",".join(settings.skip_impl)}
        words = [f"--{self.driver.name}", *(f"--{name}={text}" for name, text in chosen.items() if text)]
        return [*words, *self.spelled, self.problem.text]

    @property
    def repro(self) -> str:
        return _for_shell(self.words)

    @property
    def canonical(self) -> str:
        """The problem with its options in their shortest spelling, and without the engine and the implementation."""
        options = {f"--{option.name}": option for option in options_of(self.driver)}
        pairs = (word.split("=", 1) for word in self.spelled)
        shortest = (f"{name}={options[name].shortest(text)}" for name, text in pairs)
        return _for_shell([f"--{self.driver.name}", *shortest, self.problem.text])

    @cached_property
    def op(self) -> Op:
        if self.values["skip-invalid"] and (reason := self.driver.invalid(self.problem, self.values)):
            raise Skipped(f"Invalid case: {reason}")
        for option in options_of(self.driver):
            if option.unbuilt and self.values[option.name] != option.default_value:
                raise Unimplemented(f"{option.unbuilt} are not implemented")
        return overridden_op(self.driver.op(self.problem, self.values), self.values)

    @cached_property
    def attr(self) -> Attr:
        return overridden_attr(make_attr(self.values, self.op), self.values)

    @property
    def given(self) -> dict[str, float]:
        """The values that the options give to single scales and zero points."""
        return given_values(self.values, self.op)

    @property
    def flops(self) -> int:
        return self.driver.flops(self.op)

    @property
    def bytes(self) -> int:
        """Of every argument, read or written once, without padding."""
        descs = self.op.descs | self.attr.arguments(self.op.descs)
        return sum(desc.size * DTYPES[desc.dtype].bits for desc in descs.values()) // 8

    def implementations(self, engine: Engine) -> list[str]:
        """Those that --impl and --skip-impl leave and that take the problem, or else one that declines it."""
        wanted = [pattern for pattern in self.settings.impl if pattern != "all"] or ["*"]
        statuses = {entry.name: entry.status for entry in dispatch(engine, self.op, self.attr).entries}
        named, skipped = (matching(list(statuses), patterns) for patterns in (wanted, self.settings.skip_impl))
        if not named:
            raise Unimplemented(f"--impl={','.join(wanted)} matches none of {', '.join(statuses)}")
        willing = [name for name in named if statuses[name] != "declined"]
        allowed = [name for name in willing if name not in skipped]
        if willing and not allowed:
            raise Skipped(f"--skip-impl leaves out {', '.join(willing)}")
        return allowed or named[-1:]

    def forced_impl(self, engine: Engine) -> str | None:
        """Dispatch's choice among `implementations`, if the options narrow them."""
        if not self.settings.impl and not self.settings.skip_impl:
            return None
        names, entries = self.implementations(engine), dispatch(engine, self.op, self.attr).entries
        return next((entry.name for entry in entries if entry.status == "chosen" and entry.name in names), names[0])

    def on(self, impl: str) -> Case:
        return replace(self, settings=replace(self.settings, impl=(impl,), skip_impl=()))

    def primitive_desc(self, engine: Engine) -> PrimitiveDesc:
        return PrimitiveDesc(engine, self.op, self.attr, impl=self.forced_impl(engine))


def options_of(driver: Driver) -> tuple[Option, ...]:
    return (*driver.options, *ATTRIBUTES, *OVERRIDES)


def _for_shell(words: list[str]) -> str:
    return " ".join(word if _SHELL_SAFE.fullmatch(word) else shlex.quote(word) for word in words)
