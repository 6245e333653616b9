"""benchdnn's grammar: options act from left to right on the problems after them, and lists of values multiply.

`--eltwise --dt=f32,f16 --alg=relu,abs 8 --alg= 9` has four cases for the problem 8, and two for the problem 9.
"""

from __future__ import annotations

import difflib
import functools
import itertools
import math
import os
import re
import warnings
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from primlib.bench.driver import Driver
from primlib.bench.drivers import DRIVERS_AND_ALIASES
from primlib.bench.notation.options import Option
from primlib.bench.notation.problems import ParsedProblem, split_name
from primlib.bench.parse.case import Case, options_of
from primlib.bench.parse.foreign import IGNORED_OPTIONS, AbsentDriver
from primlib.bench.parse.settings import SETTINGS, RunSettings
from primlib.bench.parse.tokens import Token, read_tokens
from primlib.bench.text import UsageError, brief, remark_on_non_ascii
from primlib.errors import InvalidArgument

MAX_COMBINATIONS = 10**6  # the most cases that one problem may have
_OLD_NAMES = {"bia_dt": "bia-dt", "runtime_dim_mask": "runtime-dim-mask"}
_KNOWN_FLAGS = ", ".join(f"--{name}" for name in DRIVERS_AND_ALIASES)


class OptionValue(NamedTuple):
    """One value in an option's list."""

    spelled: str  # as an option of its own, such as "--dt=f16"; empty for the default
    value: Any


def expand(arguments: Sequence[str], driver: Driver | None = None) -> Iterator[Case]:
    """Yield the cases of a command line such as `["--conv", "--mb=8", "--batch=resnet50"]`, or raise UsageError.

    If `driver` is given, the arguments have no flag that names one.
    """
    for sweep in Script(arguments, driver).sweeps():
        yield from sweep.cases()


class Script:
    """A command line with its batch files, which are read once.

    The options start from `settings`. Unless `files_choose_engine`, an --engine in a batch file never counts.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        driver: Driver | None = None,
        settings: RunSettings | None = None,
        files_choose_engine: bool = True,
    ) -> None:
        self._tokens = read_tokens(arguments)
        self._first_driver = driver or _first_driver(self._tokens)
        self._first_settings = settings or RunSettings()
        self._files_choose_engine = files_choose_engine
        self.ignored: dict[str, None] = {}  # once it has been swept, the options that had no effect, in order

    def sweeps(self) -> Iterator[CaseSweep]:
        """Yield each problem, under the driver and the options that come before it."""
        driver = self._first_driver
        lists = _default_lists(driver)
        settings = self._first_settings
        files_choose_engine = self._files_choose_engine
        for token in self._tokens:
            try:
                if not token.is_option:
                    yield CaseSweep(driver, token, lists, settings.under_global_filters())
                elif token.driver_name:
                    if token.driver_name != driver.name:
                        driver = _driver_of(token)
                        lists = _default_lists(driver)
                elif token.text.lower() == "--reset":
                    lists = _default_lists(driver)
                    settings = settings.reset()
                else:
                    name, text = _read_option(token.text, driver)
                    if name == "engine" and not token.where:
                        settings = settings.with_option(name, text)
                        files_choose_engine = self._files_choose_engine and not text
                    elif name == "engine":
                        settings = self._with_engine_of_file(settings, text, files_choose_engine)
                    elif name in SETTINGS:
                        settings = settings.with_option(name, text)
                    elif name in IGNORED_OPTIONS:
                        self.ignored[f"--{name}"] = None
                    elif not isinstance(driver, AbsentDriver):
                        lists = lists | {name: _parse_list(_options_by_name(driver)[name], text)}
            except InvalidArgument as error:
                raise token.error(f"{error}{_likely_cause(token)}") from None

    def _with_engine_of_file(self, settings: RunSettings, text: str, counts: bool) -> RunSettings:
        """Apply a batch file's --engine. There `cpu` means what it does to benchdnn: real kernels on the processor."""
        changed = settings.with_option("engine", re.sub("(?i)^cpu", "opencl-cpu", text))
        if not counts and changed != settings:
            self.ignored["--engine in a batch file"] = None
        return changed if counts else settings

    def warn_of_idle_options(self) -> None:
        """Warn if the user typed an option after the last problem. One in a batch file may be meant for the next."""
        trailing = list(itertools.takewhile(lambda token: token.is_option, reversed(self._tokens)))
        has_problem = len(trailing) < len(self._tokens)
        typed = [token for token in trailing if not token.where and token.driver_name != self._first_driver.name]
        if has_problem and typed:
            warnings.warn(f"{typed[-1].text} has no effect: options act on the problems after them", stacklevel=1)


class CaseSweep:
    """One problem under every combination of the options' values. It is checked at once, and makes cases on demand."""

    def __init__(
        self, driver: Driver, token: Token, lists: Mapping[str, Sequence[OptionValue]], settings: RunSettings
    ) -> None:
        self.settings = settings
        self._driver = driver
        self._where = token.where
        self._lists = lists
        self._product = math.prod(map(len, lists.values()))
        if self._product > MAX_COMBINATIONS:
            raise InvalidArgument(f"the options have {self._product} combinations; the limit is {MAX_COMBINATIONS}")
        self._dependent_options = [option for option in driver.options if option.depends_on]
        batches = {each.value for each in lists["mb"]} if "mb" in lists else {0}
        try:
            self._problem_by_batch = {mb: driver.parse(token.text, mb) for mb in batches}
        except InvalidArgument as error:
            raise InvalidArgument(f"{error}. An example is {driver.example}") from None

    def count(self) -> int:
        """Count the cases without making them."""
        has_duplicates = any(len(self._lists[option.name]) > 1 for option in self._dependent_options)
        if self.settings.match or has_duplicates:
            return sum(1 for _ in self._combinations())
        return self._product

    def cases(self, first: int = 0, wanted: Container[int] | None = None) -> Iterator[Case]:
        """Number the cases from `first` on, and yield those whose index is `wanted`, or all."""
        for index, combination in enumerate(self._combinations(), first):
            if wanted is None or index in wanted:
                values = {name: each.value for name, each in combination.items()}
                problem = self._problem(combination)
                yield Case(self._driver, problem, values, _spelled(combination), self.settings, self._where, index)

    def _combinations(self) -> Iterator[dict[str, OptionValue]]:
        """Yield one value for each option. As in benchdnn, the first miss of --match ends the sweep."""
        pattern = self.settings.match
        for values in itertools.product(*self._lists.values()):
            combination = dict(zip(self._lists, values))
            # An option that has no effect, such as the mask of a missing bias, counts once and is not spelled.
            idle = [option.name for option in self._dependent_options if not combination[option.depends_on].spelled]
            if any(combination[name] is not self._lists[name][0] for name in idle):
                continue
            for name in idle:
                combination[name] = OptionValue("", combination[name].value)
            if pattern and not pattern.search(" ".join([*_spelled(combination), self._problem(combination).text])):
                return
            yield combination

    def _problem(self, combination: Mapping[str, OptionValue]) -> ParsedProblem:
        return self._problem_by_batch[combination["mb"].value if "mb" in combination else 0]


def _spelled(combination: Mapping[str, OptionValue]) -> tuple[str, ...]:
    return tuple(each.spelled for each in combination.values() if each.spelled)


@functools.lru_cache(1024)
def _parse_list(option: Option, text: str) -> tuple[OptionValue, ...]:
    return tuple(_parse_value(option, part) for part in text.split(","))


def _parse_value(option: Option, text: str) -> OptionValue:
    value = option.parse(text or option.default)
    if value == option.default_value or option.name == "mb":  # the problem string is printed with its batch
        return OptionValue("", value)
    shown = value if isinstance(value, str) else text
    return OptionValue(f"--{option.name}={shown}", value)


def _likely_cause(token: Token) -> str:
    """Return a remark on why the token may be wrong, or nothing."""
    if token.is_option:
        return remark_on_non_ascii(token.text)
    if os.path.isfile(token.text):
        return " (a batch file is given as --batch=FILE)"
    body, _ = split_name(token.text)
    return remark_on_non_ascii(body)


def _read_option(text: str, driver: Driver) -> tuple[str, str]:
    """Split an option into its name and the text of its value."""
    flag, equals, value = re.sub("^-v(?=[0-9])", "--verbose=", text).partition("=")
    name = flag.lower().removeprefix("--")
    name = _OLD_NAMES.get(name, name)
    if name == "cfg" and name not in _options_by_name(driver):
        name, value = "dt", _types_of_cfg(value)
    known = [*_options_by_name(driver), *SETTINGS, *IGNORED_OPTIONS]
    if name not in known and not isinstance(driver, AbsentDriver):
        close = difflib.get_close_matches(name[:100], [*known, "batch", "reset"], 1)
        hint = f"did you mean --{close[0]}?" if close else "--help lists them"
        raise InvalidArgument(f"--{driver.name} has no such option; {hint}")
    if not equals:
        raise InvalidArgument(f"this option needs a value, as in --{name}=VALUE")
    return name, value


def _types_of_cfg(text: str) -> str:
    """Respell a value of benchdnn's old option --cfg for --dt: `u8s8f32` becomes `u8:s8:f32`."""
    return re.sub("(?<=[0-9])(?=[bfsu])", ":", text.lower().replace("_wino", ""))


@functools.lru_cache(64)
def _options_by_name(driver: Driver) -> dict[str, Option]:
    return {option.name: option for option in options_of(driver)}


@functools.lru_cache(64)
def _default_lists(driver: Driver) -> dict[str, tuple[OptionValue, ...]]:
    return {option.name: _parse_list(option, "") for option in options_of(driver)}


def _driver_of(flag: Token) -> Driver:
    """Return the flag's driver. One that primlib lacks is refused if the user typed it, but does not stop a file."""
    if flag.driver_name in DRIVERS_AND_ALIASES:
        return DRIVERS_AND_ALIASES[flag.driver_name]
    if flag.where:
        return AbsentDriver(flag.driver_name)
    raise UsageError(f"this driver of benchdnn is not implemented; the drivers are {_KNOWN_FLAGS}")


def _first_driver(tokens: Sequence[Token]) -> Driver:
    """Return the driver for whatever precedes the first driver's flag: the first that is typed, or else a file's."""
    flags = [token for token in tokens if token.driver_name]
    if flags:
        flag = next((token for token in flags if not token.where), flags[0])
        try:
            return _driver_of(flag)
        except UsageError as error:
            raise flag.error(error) from None
    for token in tokens:
        text = token.text
        if re.fullmatch(r"\W+[a-z]+", text.lower()) and text != "--reset":
            fault = f"{brief(text)} is not a driver{remark_on_non_ascii(text)}"
            raise UsageError(f"{token.where}{fault}; give one of {_KNOWN_FLAGS}")
    raise UsageError(f"no driver is named; give one of {_KNOWN_FLAGS}")
