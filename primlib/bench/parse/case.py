"""A case: one problem under one combination of options."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from primlib.attr import Attr
from primlib.bench.driver import Driver
from primlib.bench.notation.attributes import ATTRIBUTES, given_values, make_attr
from primlib.bench.notation.options import Option, Values
from primlib.bench.notation.overrides import OVERRIDES, overridden_attr, overridden_op
from primlib.bench.notation.problems import ParsedProblem
from primlib.bench.parse.foreign import names_onednn_kernel
from primlib.bench.parse.settings import RunSettings
from primlib.dtypes import DTYPES
from primlib.errors import Error, Unimplemented
from primlib.op import Op
from primlib.planning.dispatch import dispatch
from primlib.planning.primitive import PrimitiveDesc
from primlib.planning.selection import current_name, matching
from primlib.runtime.engine import Engine
from primlib.runtime.settings import ENGINE, KERNELS, NUM_THREADS, SKIP_IMPL, TUNING_FILE, WINOGRAD, given

_SHELL_SAFE = re.compile(r'[\w+=:,./-]+("[\w+=:,./*-]*")?', re.ASCII)
# These variables also decide which kernel runs, so a command that reproduces a case sets them.
_ENVIRONMENT = (ENGINE, KERNELS, NUM_THREADS, SKIP_IMPL, TUNING_FILE, WINOGRAD)


class Skipped(Error):
    """The case is not to be run."""


@dataclass(frozen=True)
class Case:
    """One problem with one value for each option.

    `op` and `attr` are built on first use, and may raise Skipped, Unimplemented or InvalidArgument.
    """

    driver: Driver
    problem: ParsedProblem
    values: Values
    spelled: tuple[str, ...]  # the options that are not at their default, as text
    settings: RunSettings
    where: str  # "FILE:LINE: " if the problem stands in a batch file
    index: int = 0  # the case's position in the run
    plugins: tuple[str, ...] = ()  # the plug-ins that the run has loaded

    @property
    def name(self) -> str:
        return self.problem.name

    @property
    def count(self) -> int:
        """How often the layer occurs in its network, which is the N of a name that ends in *N."""
        match = re.search(r"\*0*([1-9][0-9]{0,8})'?$", self.name)
        return int(match[1]) if match else 1

    @property
    def inplace(self) -> bool:
        return self.values.get("inplace", False)

    @property
    def words(self) -> list[str]:
        """The arguments that run this case alone."""
        settings = self.settings
        choices = {
            "engine": settings.engine,
            "impl": ",".join(settings.impl),
            "skip-impl": ",".join(settings.skip_impl),
            "check-ref-impl": "true" if settings.check_ref_impl else "",
            "cold-cache": "" if settings.cold_cache == "none" else settings.cold_cache,
        }
        chosen = [f"--{name}={text}" for name, text in choices.items() if text]
        return [f"--{self.driver.name}", *chosen, *self.spelled, self.problem.text]

    @property
    def repro(self) -> str:
        """The arguments that run this case alone, quoted for a shell."""
        return _for_shell(self.words)

    @property
    def command(self) -> str:
        """A whole shell command that runs this case alone, in the present environment."""
        parts = [f"{name}={shlex.quote(value)}" for name, value in given(*_ENVIRONMENT).items()]
        parts.append("primlib bench")
        parts += [shlex.quote(f"--plugin={name}") for name in self.plugins]
        if self.settings.mode not in ("C", "CP"):
            parts.append(f"--mode={self.settings.mode}")
        return " ".join([*parts, self.repro])

    @property
    def canonical(self) -> str:
        """The problem with its options in their shortest spelling, and without the engine and the implementation."""
        options = {f"--{option.name}": option for option in options_of(self.driver)}
        words = [f"--{self.driver.name}"]
        for word in self.spelled:
            flag, _, text = word.partition("=")
            words.append(f"{flag}={options[flag].shortest(text)}")
        return _for_shell([*words, self.problem.text])

    @cached_property
    def op(self) -> Op:
        reason = self.driver.why_invalid(self.problem, self.values)
        if reason and self.values["skip-invalid"]:
            raise Skipped(f"Invalid case: {reason}")
        for option in options_of(self.driver):
            if option.missing_feature and self.values[option.name] != option.default_value:
                raise Unimplemented(f"{option.missing_feature} are not implemented")
        return overridden_op(self.driver.op(self.problem, self.values), self.values)

    @cached_property
    def attr(self) -> Attr:
        return overridden_attr(make_attr(self.values, self.op), self.values)

    @property
    def given(self) -> dict[str, Any]:
        """The values that the options give to single scales and zero points, and to inputs such as groups' sizes."""
        return {**given_values(self.values, self.op), **self.driver.given(self.values)}

    @property
    def flops(self) -> int:
        return self.driver.flops(self.op)

    @property
    def bytes(self) -> int:
        """The bytes that move if every argument is read or written once, without its padding."""
        descs = self.op.descs | self.attr.arguments(self.op.descs)
        return sum(desc.size * DTYPES[desc.dtype].bits for desc in descs.values()) // 8

    def implementations(self, engine: Engine) -> list[str]:
        """Name the implementations that take the problem, among those that --impl and --skip-impl leave.

        If all of them decline, the list has the last one, so that running it gives the reasons.
        """
        asked_for = map(current_name, self.settings.impl)
        statuses = {entry.name: entry.status for entry in dispatch(engine, self.op, self.attr).entries}
        patterns = [pattern for pattern in asked_for if _narrows(pattern, list(statuses))] or ["*"]
        named = matching(list(statuses), patterns)
        skipped = matching(list(statuses), self.settings.skip_impl)
        if not named:
            raise Unimplemented(f"--impl={','.join(patterns)} matches none of {', '.join(statuses)}")
        eligible = [name for name in named if statuses[name] != "declined"]
        if not eligible:
            return [named[-1]]
        allowed = [name for name in eligible if name not in skipped]
        if not allowed:
            raise Skipped(f"--skip-impl leaves out {', '.join(eligible)}")
        return allowed

    def forced_impl(self, engine: Engine) -> str | None:
        """Name the implementation to force under --impl or --skip-impl: dispatch's choice, if they allow it."""
        if not self.settings.impl and not self.settings.skip_impl:
            return None
        allowed = self.implementations(engine)
        for entry in dispatch(engine, self.op, self.attr).entries:
            if entry.status == "chosen" and entry.name in allowed:
                return entry.name
        return allowed[0]

    def forced_to(self, impl: str) -> Case:
        """Return this case with `--impl=impl` in place of its own --impl and --skip-impl."""
        return replace(self, settings=replace(self.settings, impl=(impl,), skip_impl=()))

    def primitive_desc(self, engine: Engine) -> PrimitiveDesc:
        return PrimitiveDesc(engine, self.op, self.attr, impl=self.forced_impl(engine))


def options_of(driver: Driver) -> tuple[Option, ...]:
    """Return the driver's own options, and then those that every driver has."""
    return (*driver.options, *ATTRIBUTES, *OVERRIDES)


def _narrows(pattern: str, names: list[str]) -> bool:
    """Say whether a value of --impl limits the implementations. `all` does not, nor does a kernel of oneDNN's."""
    if pattern == "all":
        return False
    return bool(matching(names, [pattern])) or not names_onednn_kernel(pattern)


def _for_shell(words: list[str]) -> str:
    return " ".join(word if _SHELL_SAFE.fullmatch(word) else shlex.quote(word) for word in words)
