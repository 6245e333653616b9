"""The values of the subcommands' own flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from primlib.bench.parse import options
from primlib.bench.parse.tokens import expand_home
from primlib.bench.text import foreign_character
from primlib.errors import InvalidArgument


def flag(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """A type for argparse, which would otherwise replace the parser's rule with "invalid value"."""

    def parse_flag(text: str) -> Any:
        try:
            return parse(text)
        except InvalidArgument as error:
            raise argparse.ArgumentTypeError(f"{error}{foreign_character(text)}") from None

    return parse_flag


def _path(text: str) -> Any:
    if not text:
        raise InvalidArgument("it is empty; it must be a path")
    return expand_home(text)


natural, number, path = flag(options.natural), flag(options.number), flag(_path)
