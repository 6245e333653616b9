"""From benchdnn's command line to cases."""

from __future__ import annotations

import difflib
import functools
import hashlib
import heapq
import itertools
import math
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from primlib.bench.case import Case, options_of
from primlib.bench.driver import Driver
from primlib.bench.drivers import BENCHDNN_DRIVERS, DRIVERS
from primlib.bench.settings import SETTINGS, Settings
from primlib.bench.tokens import Token, UsageError, read_tokens
from primlib.errors import InvalidArgument

MAX_COMBINATIONS = 10**6
_OLD_NAMES = {"bia_dt": "bia-dt"}


def expand(arguments: Sequence[str]) -> Iterator[Case]:
    """The cases of a command line such as `["--conv", "--mb=8", "--batch=resnet50"]`, lazily. Raises UsageError."""
    position, driver = _find_driver(arguments)
    state = _State(driver)
    unused: Token | None = None
    for token in read_tokens([*arguments[:position], *arguments[position + 1 :]]):
        try:
            if token.text.startswith("-"):
                state.apply(token.text)
                unused = unused or (None if token.where else token)
            else:
                unused = None
                yield from state.cases(token)
        except InvalidArgument as error:
            raise token.error(error) from None
    if unused:
        warnings.warn(f"{unused.text} has no effect: options act on the problems after them", stacklevel=1)


def sample(cases: Iterable[Case], count: int, seed: int = 0) -> dict[int, Case]:
    """At most `count` cases by their positions, in order. A larger sample of one seed contains a smaller one."""
    drawn = heapq.nsmallest(count, enumerate(cases), lambda item: hashlib.sha256(b"%d:%d" % (seed, item[0])).digest())
    return dict(sorted(drawn))


def _find_driver(arguments: Sequence[str]) -> tuple[int, Driver]:
    built = ", ".join(f"--{name}" for name in DRIVERS)
    for position, text in enumerate(arguments):
        if text.startswith("--") and text[2:] in (*DRIVERS, *BENCHDNN_DRIVERS):
            if text[2:] not in DRIVERS:
                raise UsageError(f"{text}: this driver of benchdnn is not implemented; the drivers are {built}")
            return position, DRIVERS[text[2:]]
    flags = [text for text in arguments if text.startswith("--") and "=" not in text and text != "--reset"]
    raise UsageError(f"{f'{flags[0]} is not a driver' if flags else 'no driver is named'}; give one of {built}")


class _State:
    """The options in force. Each list holds (spelling, value) pairs, and the spelling of a default is empty."""

    def __init__(self, driver: Driver) -> None:
        self.driver, self.settings = driver, Settings()
        self.options = {option.name: option for option in options_of(driver)}
        self.reset()

    def reset(self) -> None:
        self.settings = self.settings.reset()
        self.lists = {name: [("", option.default_value)] for name, option in self.options.items()}

    def apply(self, text: str) -> None:
        if text == "--reset":
            return self.reset()
        name, equals, value = re.sub("^-v(?=[0-9])", "--verbose=", text).removeprefix("--").partition("=")
        name = _OLD_NAMES.get(name, name)
        if name in (*DRIVERS, *BENCHDNN_DRIVERS):
            raise InvalidArgument(f"one run has one driver, and this one has --{self.driver.name}")
        if name not in self.options and name not in SETTINGS:
            close = difflib.get_close_matches(name, [*self.options, *SETTINGS, "batch", "reset"], 1)
            hint = f"; did you mean --{close[0]}?" if close else ""
            raise InvalidArgument(f"--{self.driver.name} has no such option{hint}")
        if not equals:
            raise InvalidArgument(f"this option needs a value, as in --{name}=VALUE")
        if name in SETTINGS:
            self.settings = self.settings.with_option(name, value)
        else:
            self.lists[name] = [self._item(name, item) for item in value.split(",")]

    def _item(self, name: str, text: str) -> tuple[str, Any]:
        option = self.options[name]
        value = option.parse(text or option.default)
        if value == option.default_value or name == "mb":  # the problem is printed with its batch
            return "", value
        return f"--{name}={value if isinstance(value, str) else text}", value

    def cases(self, token: Token) -> Iterator[Case]:
        if (count := math.prod(map(len, self.lists.values()))) > MAX_COMBINATIONS:
            raise InvalidArgument(f"the options have {count} combinations; the limit is {MAX_COMBINATIONS}")
        parse = functools.cache(functools.partial(self.driver.parse, token.text))
        refining = [option for option in self.options.values() if option.refines]
        for combination in itertools.product(*self.lists.values()):
            items = dict(zip(self.lists, combination))
            idle = [option.name for option in refining if not items[option.refines][0]]
            if any(items[name] is not self.lists[name][0] for name in idle):
                continue
            values = {name: value for name, (_, value) in items.items()}
            spelled = tuple(text for name, (text, _) in items.items() if text and name not in idle)
            problem = parse(values.get("mb", 0))
            if self.settings.match and not self.settings.match.search(" ".join([*spelled, problem.text])):
                return
            yield Case(self.driver, problem, values, spelled, self.settings, token.where)
