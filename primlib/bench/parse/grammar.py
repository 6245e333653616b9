"""From benchdnn's command line to cases."""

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

from primlib.bench.case import Case, options_of
from primlib.bench.driver import Driver
from primlib.bench.drivers import BENCHDNN_DRIVERS, SPELLED
from primlib.bench.parse.options import Option
from primlib.bench.parse.problems import Problem, split_name
from primlib.bench.parse.tokens import Token, read_tokens
from primlib.bench.settings import SETTINGS, Settings
from primlib.bench.text import UsageError, brief, foreign_character
from primlib.errors import InvalidArgument

MAX_COMBINATIONS = 10**6  # of one problem
_OLD_NAMES = {"bia_dt": "bia-dt"}
_DRIVER_FLAGS = {f"--{name}" for name in (*SPELLED, *BENCHDNN_DRIVERS)}


class Item(NamedTuple):
    """One value in an option's list."""

    spelled: str  # as an option of its own; empty for the default
    value: Any


def expand(arguments: Sequence[str]) -> Iterator[Case]:
    """The cases of a command line such as `["--conv", "--mb=8", "--batch=resnet50"]`, lazily. Raises UsageError."""
    for sweep in Script(arguments).sweeps():
        yield from sweep.cases()


class Script:
    """A command line with its batch files, which are read once."""

    def __init__(self, arguments: Sequence[str]) -> None:
        position, self._driver = _find_driver(arguments)
        self._options = {option.name: option for option in options_of(self._driver)}
        self._tokens = read_tokens([*arguments[:position], *arguments[position + 1 :]])

    def sweeps(self) -> Iterator[Sweep]:
        """Each problem, under the options that come before it."""
        defaults = {name: _items(option, "") for name, option in self._options.items()}
        lists, settings = defaults, Settings()
        for token in self._tokens:
            try:
                if not token.is_option:
                    yield Sweep(self._driver, token, lists, settings)
                elif token.text.lower() == "--reset":
                    lists, settings = defaults, settings.reset()
                else:
                    name, value = self._read_option(token.text)
                    if name in SETTINGS:
                        settings = settings.with_option(name, value)
                    else:
                        lists = lists | {name: _items(self._options[name], value)}
            except InvalidArgument as error:
                raise token.error(f"{error}{_remark(token)}") from None

    def warn_of_idle_options(self) -> None:
        """Of those that the user typed after the last problem. A batch file's may be meant for the next file."""
        trailing = list(itertools.takewhile(lambda token: token.is_option, reversed(self._tokens)))
        if len(trailing) < len(self._tokens) and (typed := [token for token in trailing if not token.where]):
            warnings.warn(f"{typed[-1].text} has no effect: options act on the problems after them", stacklevel=1)

    def _read_option(self, text: str) -> tuple[str, str]:
        flag, equals, value = re.sub("^-v(?=[0-9])", "--verbose=", text).partition("=")
        name = flag.lower().removeprefix("--")
        name = _OLD_NAMES.get(name, name)
        if flag.lower() in _DRIVER_FLAGS:
            raise InvalidArgument(f"one run has one driver, named once, and this one has --{self._driver.name}")
        if name not in self._options and name not in SETTINGS:
            close = difflib.get_close_matches(name[:100], [*self._options, *SETTINGS, "batch", "reset"], 1)
            hint = f"did you mean --{close[0]}?" if close else "--help lists them"
            raise InvalidArgument(f"--{self._driver.name} has no such option; {hint}")
        if not equals:
            raise InvalidArgument(f"this option needs a value, as in --{name}=VALUE")
        return name, value


class Sweep:
    """One problem under the cross product of the options' lists. It is checked at once, and makes cases on demand."""

    def __init__(self, driver: Driver, token: Token, lists: Mapping[str, Sequence[Item]], settings: Settings) -> None:
        self._driver, self._where, self._lists, self.settings = driver, token.where, lists, settings
        self._product = math.prod(map(len, lists.values()))
        if self._product > MAX_COMBINATIONS:
            raise InvalidArgument(f"the options have {self._product} combinations; the limit is {MAX_COMBINATIONS}")
        self._refining = [option for option in driver.options if option.refines]
        batches = {item.value for item in lists["mb"]} if "mb" in lists else {0}
        try:
            self._problems = {mb: driver.parse(token.text, mb) for mb in batches}
        except InvalidArgument as error:
            raise InvalidArgument(f"{error}. An example is {driver.example}") from None

    def count(self) -> int:
        if self.settings.match or any(len(self._lists[option.name]) > 1 for option in self._refining):
            return sum(1 for _ in self._combinations())
        return self._product

    def cases(self, first: int = 0, wanted: Container[int] | None = None) -> Iterator[Case]:
        """With indices from `first` on."""
        for index, items in enumerate(self._combinations(), first):
            if wanted is None or index in wanted:
                values = {name: item.value for name, item in items.items()}
                problem, spelled = self._problem(items), _spelled(items)
                yield Case(self._driver, problem, values, spelled, self.settings, self._where, index)

    def _combinations(self) -> Iterator[dict[str, Item]]:
        match = self.settings.match
        for combination in itertools.product(*self._lists.values()):
            items = dict(zip(self._lists, combination))
            idle = [option.name for option in self._refining if not items[option.refines].spelled]
            if any(items[name] is not self._lists[name][0] for name in idle):
                continue
            items |= {name: Item("", items[name].value) for name in idle}
            if match and not match.search(" ".join([*_spelled(items), self._problem(items).text])):
                return
            yield items

    def _problem(self, items: Mapping[str, Item]) -> Problem:
        return self._problems[items["mb"].value if "mb" in items else 0]


def _spelled(items: Mapping[str, Item]) -> tuple[str, ...]:
    return tuple(item.spelled for item in items.values() if item.spelled)


@functools.lru_cache(1024)
def _items(option: Option, listed: str) -> tuple[Item, ...]:
    def item(text: str) -> Item:
        value = option.parse(text or option.default)
        if value == option.default_value or option.name == "mb":  # the problem is printed with its batch
            return Item("", value)
        return Item(f"--{option.name}={value if isinstance(value, str) else text}", value)

    return tuple(map(item, listed.split(",")))


def _remark(token: Token) -> str:
    """On a likely cause of an error."""
    if not token.is_option and os.path.isfile(token.text):
        return " (a batch file is given as --batch=FILE)"
    return foreign_character(token.text if token.is_option else split_name(token.text)[0])


def _find_driver(arguments: Sequence[str]) -> tuple[int, Driver]:
    built = ", ".join(f"--{name}" for name in SPELLED)
    for position, text in enumerate(arguments):
        if text.lower() in _DRIVER_FLAGS:
            if driver := SPELLED.get(text.lower()[2:]):
                return position, driver
            raise UsageError(f"{text}: this driver of benchdnn is not implemented; the drivers are {built}")
    for text in arguments:
        if re.fullmatch(r"\W+[a-z]+", text.lower()) and text != "--reset":
            raise UsageError(f"{brief(text)} is not a driver{foreign_character(text)}; give one of {built}")
    raise UsageError(f"no driver is named; give one of {built}")
