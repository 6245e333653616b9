"""From an application's problems to bench's cases: `PrimitiveDesc.bench_args`, and the replay of a verbose log."""

from __future__ import annotations

import collections
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from primlib.attr import Attr
from primlib.bench.case import Case
from primlib.bench.drivers import driver_of
from primlib.bench.overrides import spell_descs, spell_runtime
from primlib.bench.parse.attributes import spell_attr
from primlib.bench.parse.grammar import Script, expand
from primlib.bench.parse.tokens import saved_words
from primlib.bench.text import UsageError, numbered_lines
from primlib.errors import InvalidArgument, Unimplemented
from primlib.layout import MemoryDesc
from primlib.op import Descs, Op
from primlib.runtime import verbose

_PROBLEM = re.compile(f"{verbose.ARGUMENTS}(.+)|{verbose.NO_ARGUMENTS}(.+)")


def arguments(op: Op, attr: Attr, impl: str | None = None, inplace: bool = False) -> list[str]:
    driver = driver_of(op)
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


def replay(log: Path, options: Sequence[str]) -> list[Script]:
    """Each distinct problem of a log under `options`. Its name counts the executions."""
    if stray := next((word for word in options if not re.match("(?i)-v[0-9]|--(?!batch=).*=", word)), None):
        raise UsageError(f"{stray}: the log gives the drivers and the problems; --replay takes only options")
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    first: dict[tuple[str, str], int] = {}
    for number, line in numbered_lines(log):
        if match := _PROBLEM.search(line.partition("primlib:profile: ")[2]):
            key = match[1], match[2]
            counts[key] += 1
            first.setdefault(key, number)
    if not counts:
        raise UsageError(f"{log} has no profile line; save standard error under PRIMLIB_VERBOSE=profile, as UTF-8")
    scripts = []
    for (text, reason), number in first.items():
        if reason:
            warnings.warn(f"left out {log}:{number}: {reason}", stacklevel=1)
        else:
            scripts.append(_script(text, options, f"line{number}*{counts[text, reason]}", f"{log}:{number}: "))
    return scripts


def _script(text: str, options: Sequence[str], name: str, where: str) -> Script:
    try:
        *own, problem = saved_words(text)
        script = Script([*own, *options, f"{problem}_n{name}"])
        list(script.sweeps())  # so that an error names the log's line
    except ValueError as error:
        raise UsageError(f"{where}{error}") from None
    return script
