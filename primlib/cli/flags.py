"""Argument types for the flags that argparse reads."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from typing import Any

from primlib.bench.notation import options
from primlib.bench.parse.tokens import expand_home
from primlib.bench.text import remark_on_non_ascii
from primlib.errors import InvalidArgument


def flag(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """Wrap a parser for argparse, which would otherwise replace the parser's own message with "invalid value"."""

    def parse_flag(text: str) -> Any:
        try:
            return parse(text)
        except InvalidArgument as error:
            raise argparse.ArgumentTypeError(f"{error}{remark_on_non_ascii(text)}") from None

    return parse_flag


def _path(text: str) -> Any:
    if not text:
        raise InvalidArgument("it is empty; it must be a path")
    return expand_home(text)


natural = flag(options.natural)
number = flag(options.number)
path = flag(_path)
