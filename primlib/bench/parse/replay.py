"""The option --replay, which takes its problems from a log of PRIMLIB_VERBOSE=profile or of ONEDNN_VERBOSE=1."""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from primlib.bench.drivers import DRIVERS_AND_ALIASES
from primlib.bench.parse import onednn_log
from primlib.bench.parse.foreign import AbsentDriver
from primlib.bench.parse.grammar import Script
from primlib.bench.parse.onednn_log import LoggedProblem
from primlib.bench.parse.settings import LoggedTimes, RunSettings
from primlib.bench.parse.tokens import saved_words
from primlib.bench.text import UsageError, numbered_lines
from primlib.errors import InvalidArgument
from primlib.runtime import verbose

COMPARISON_MS = 100  # the default time for each problem of oneDNN's log, which may have hundreds
# A profile line ends in bench's arguments, or in the reason why there are none.
_ENDING = re.compile(f"{verbose.ARGUMENTS}(?P<arguments>.+)|{verbose.NO_ARGUMENTS}(?P<reason>.+)")
_OPTION = re.compile("(?i)-v[0-9]|--(?!batch=).*=")


@dataclass
class _Occurrences:
    """Where one problem first stands in a log, how often it does, and in oneDNN's log how long it took."""

    first_line: int
    count: int = 0
    best_ms: float = math.inf
    total_ms: float = 0.0

    def add(self, ms: float = 0.0) -> None:
        self.count += 1
        self.best_ms = min(self.best_ms, ms)
        self.total_ms += ms

    @property
    def name(self) -> str:
        """A problem that first ran on line 7, and ran 3 times in all, has the name `line7*3`."""
        return f"line{self.first_line}*{self.count}"


class _Log:
    """The distinct problems of a log. It is read in one pass, so it may be a pipe."""

    def __init__(self, path: Path) -> None:
        self.own: dict[tuple[str, str], _Occurrences] = {}  # by bench's arguments, and the reason why there are none
        self.of_onednn: dict[LoggedProblem, _Occurrences] = {}
        self.damaged = _Occurrences(0)
        self.threads = ""  # how many oneDNN had
        for number, line in numbered_lines(path):
            if ending := _ENDING.search(line.partition("primlib:profile: ")[2]):
                self.own.setdefault((ending["arguments"], ending["reason"]), _Occurrences(number)).add()
            elif execution := onednn_log.EXECUTION.search(line):
                self._add_execution(number, execution["fields"])
            elif threads := onednn_log.THREADS.search(line):
                self.threads = threads["count"]

    def _add_execution(self, number: int, fields: str) -> None:
        if execution := onednn_log.read_execution(fields):
            logged, ms = execution
            self.of_onednn.setdefault(logged, _Occurrences(number)).add(ms)
        else:
            self.damaged.first_line = self.damaged.first_line or number
            self.damaged.add()


def replay(path: Path, options: Sequence[str]) -> list[Script]:
    """Make a script, under `options`, for each distinct problem of the log.

    If both libraries have written to the log, only primlib's lines count.
    """
    for word in options:
        if not _OPTION.match(word):
            raise UsageError(f"{word}: the log gives the drivers and the problems; --replay takes only options")
    log = _Log(path)
    if log.own:
        if log.of_onednn:
            warnings.warn(f"left out oneDNN's lines of {path}, because it has primlib's too", stacklevel=1)
        return _own_scripts(path, log, options)
    if log.damaged.count:
        first = f"{path}:{log.damaged.first_line}"
        warnings.warn(f"left out {log.damaged.count} damaged lines of oneDNN's; the first is {first}", stacklevel=1)
    if not log.of_onednn:
        remedy = "save standard error under PRIMLIB_VERBOSE=profile, or standard output under ONEDNN_VERBOSE=1"
        raise UsageError(f"{path} has no profile line; {remedy}, as UTF-8")
    return [_onednn_script(path, log, logged, options) for logged in log.of_onednn]


def _own_scripts(path: Path, log: _Log, options: Sequence[str]) -> list[Script]:
    scripts = []
    for (arguments, reason), occurrences in log.own.items():
        where = f"{path}:{occurrences.first_line}: "
        if reason:
            warnings.warn(f"left out {where}{reason}", stacklevel=1)
            continue
        try:
            *logged_options, problem = saved_words(arguments)
            scripts.append(_checked(Script([*logged_options, *options, f"{problem}_n{occurrences.name}"])))
        except ValueError as error:
            raise UsageError(f"{where}{error}") from None
    return scripts


def _onednn_script(path: Path, log: _Log, logged: LoggedProblem, options: Sequence[str]) -> Script:
    """Make a script that verifies and times the problem. One that has no spelling here counts as unimplemented."""
    occurrences = log.of_onednn[logged]
    device = f"cpu with {log.threads} threads" if logged.engine == "cpu" and log.threads else logged.engine
    times = LoggedTimes(occurrences.best_ms, occurrences.total_ms, device)
    settings = RunSettings(mode="CP", max_ms_per_prb=COMPARISON_MS, logged=times)
    problem = f"{logged.problem}_n{occurrences.name}"
    driver = DRIVERS_AND_ALIASES.get(logged.driver_name) or AbsentDriver(logged.driver_name)
    try:
        logged_options = [] if isinstance(driver, AbsentDriver) else logged.options()
        _checked(Script([*logged_options, problem], driver))
    except InvalidArgument as error:
        logged_options = []
        driver = AbsentDriver(logged.driver_name, reason=str(error))
    try:
        return _checked(Script([*logged_options, *options, problem], driver, settings))
    except InvalidArgument as error:
        raise UsageError(f"{path}:{occurrences.first_line}: {error}") from None


def _checked(script: Script) -> Script:
    """Read the whole script now, so that an error can name the log's line."""
    list(script.sweeps())
    return script
