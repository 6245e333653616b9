"""From an application's problems to bench's cases: `PrimitiveDesc.bench_args`, and the replay of a verbose log."""

from __future__ import annotations

import collections
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from primlib import verbose
from primlib.attr import Attr
from primlib.bench.attributes import spell_attr
from primlib.bench.case import Case
from primlib.bench.drivers import DRIVERS
from primlib.bench.grammar import expand
from primlib.bench.overrides import spell_descs, spell_runtime
from primlib.bench.tokens import UsageError
from primlib.errors import InvalidArgument, Unimplemented
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op

_PROFILE_LINE = re.compile(f"primlib:profile: .*?(?:{verbose.ARGUMENTS}(.*)|{verbose.NO_ARGUMENTS}(.*))")


def arguments(op: Op, attr: Attr, impl: str | None = None, inplace: bool = False) -> list[str]:
    driver = next((driver for driver in DRIVERS.values() if isinstance(op, driver.family)), None)
    if driver is None:
        raise Unimplemented(f"bench has no driver for {type(op).__name__}")
    if any(op.descs[output.name].packing for output in op.outputs):
        raise Unimplemented("a packed output cannot be read back, so bench cannot check it")
    op = op.with_any(*(name for name, desc in op.descs.items() if desc.packing))
    options = [f"--{driver.name}", *spell_attr(op, attr), *[f"--impl={impl}"] * bool(impl)]
    options += ["--inplace=true"] * (inplace and any(option.name == "inplace" for option in driver.options))
    for model in op, op.with_any(*op.descs):  # a driver's tensor may have another rank, which our tag does not fit
        try:
            return _corrected(driver.spell(model), options, op, attr).words
        except InvalidArgument as error:
            reason = str(error)
    raise Unimplemented(f"the options of --{driver.name} cannot spell {op}: {reason}")


def _corrected(spelled: list[str], options: list[str], op: Op, attr: Attr) -> Case:
    """What a driver has spelled is read back, and the overrides set right whatever differs."""
    words = [*spelled[:-1], *options, "--skip-invalid=false"]

    def read(*more: str) -> Case:
        words.extend(more)
        return next(expand([*words, spelled[-1]]))

    descs = _differing(op.descs, read().op.descs)
    case = read(spell_descs(descs))  # on which a workspace and the post-ops' operands depend
    case = read(spell_descs(descs | _differing(op.descs | attr.operands, case.op.descs | case.attr.operands)))
    if case.op.runtime != op.runtime:
        case = read(spell_runtime(op))
    if (case.op, case.attr) != (op, attr):
        raise InvalidArgument(f"they give {case.op} with {case.attr}")
    return case if case.driver.invalid(case.problem, case.values) else read("--skip-invalid=")


def _differing(wanted: Descs, got: Descs) -> dict[str, MemoryDesc]:
    return {name: desc for name, desc in wanted.items() if desc != got.get(name)}


def replay(log: Path, options: Sequence[str]) -> tuple[list[Case], list[str]]:
    """Each distinct problem of a log under `options`, and why others are left out. A name counts the executions."""
    if stray := next((word for word in options if not re.match("-v[0-9]|--(?!batch=).*=", word)), None):
        raise UsageError(f"{stray}: the log gives the drivers and the problems; --replay takes only options")
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    first: dict[tuple[str, str], int] = {}
    with log.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if match := _PROFILE_LINE.search(line.rstrip()):
                key = match[1] or "", match[2] or ""
                counts[key] += 1
                first.setdefault(key, number)
    if not counts:
        raise UsageError(f"{log} has no profile line; save standard error under PRIMLIB_VERBOSE=profile")
    cases: list[Case] = []
    left_out = []
    for (text, reason), number in first.items():
        if reason:
            left_out.append(f"{log}:{number}: {reason}")
        else:
            cases += _cases(text, options, f"line{number}*{counts[text, reason]}", f"{log}:{number}: ")
    return cases, left_out


def _cases(text: str, options: Sequence[str], name: str, where: str) -> Iterator[Case]:
    try:
        *own, problem = shlex.split(text)
        yield from expand([*own, *options, f"{problem}_n{name}"])
    except ValueError as error:
        raise UsageError(f"{where}{error}") from None
