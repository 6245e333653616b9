"""One problem under one combination of options."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass
from functools import cached_property

from primlib.attr import Attr
from primlib.bench.attributes import ATTRIBUTES, given_values, make_attr
from primlib.bench.driver import Driver
from primlib.bench.options import Values
from primlib.bench.problems import Problem
from primlib.bench.settings import Settings
from primlib.dispatch import dispatch
from primlib.dtypes import DTYPES
from primlib.engine import Engine
from primlib.errors import Error, Unimplemented
from primlib.op import Op
from primlib.primitive import PrimitiveDesc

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

    @property
    def name(self) -> str:
        return self.problem.name

    @property
    def count(self) -> int:
        """How often the layer occurs in its network: the N of a name that ends in *N."""
        match = re.search(r"\*([0-9]{1,9})$", self.name)
        return int(match[1]) if match else 1

    @property
    def inplace(self) -> bool:
        return self.values.get("inplace", False)

    @property
    def repro(self) -> str:
        """The arguments that run this case alone, quoted for a shell."""
        settings = self.settings
        chosen = {"engine": settings.engine, "impl": ",".join(settings.impl), "skip-impl": ",".join(settings.skip_impl)}
        words = [f"--{self.driver.name}", *(f"--{name}={text}" for name, text in chosen.items() if text)]
        words += [*self.spelled, self.problem.text]
        return " ".join(word if _SHELL_SAFE.fullmatch(word) else shlex.quote(word) for word in words)

    @cached_property
    def op(self) -> Op:
        if reason := self.driver.invalid(self.problem, self.values):
            raise Skipped(f"Invalid case: {reason}")
        for option in (*self.driver.options, *ATTRIBUTES):
            if option.unbuilt and self.values[option.name] != option.default_value:
                raise Unimplemented(f"{option.unbuilt} are not implemented")
        return self.driver.op(self.problem, self.values)

    @cached_property
    def attr(self) -> Attr:
        return make_attr(self.values, self.op)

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

    def forced_impl(self, engine: Engine) -> str | None:
        """The implementation that --impl and --skip-impl leave. Each takes whole names, or parts of names."""
        wanted, unwanted = self.settings.impl, self.settings.skip_impl
        if not wanted and not unwanted:
            return None
        entries = dispatch(engine, self.op, self.attr).entries
        named = [entry for entry in entries if entry.name in wanted]
        named = named or [entry for entry in entries if not wanted or any(part in entry.name for part in wanted)]
        if not named:
            names = ", ".join(entry.name for entry in entries)
            raise Unimplemented(f"--impl={','.join(wanted)} matches none of {names}")
        willing = [entry.name for entry in named if entry.status != "declined"]
        allowed = [name for name in willing if not any(part in name for part in unwanted)]
        if willing and not allowed:
            raise Skipped(f"--skip-impl leaves out {', '.join(willing)}")
        return allowed[0] if allowed else named[-1].name

    def primitive_desc(self, engine: Engine) -> PrimitiveDesc:
        return PrimitiveDesc(engine, self.op, self.attr, impl=self.forced_impl(engine))
