"""Options, and the parsers of their values. A parser takes text, and raises InvalidArgument if that is wrong.

In `--attr-post-ops=sum:0.5+relu,abs`, commas separate the option's values. A value may be a chain, whose links are
joined by plus signs. Colons separate the fields of a value or of a link.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_choice
from primlib.layout import MAX_RANK
from primlib.tags import parse_tag

Parser = Callable[[str], Any]
Values = Mapping[str, Any]  # one parsed value for each option, by the option's name

TYPES = tuple(dict.fromkeys((*DTYPES, "f64", "f8_e5m2", "f8_e4m3", "f4_e2m1", "f4_e3m0", "e8m0", "s4", "u4")))
NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
QUOTES = '"\u201c\u201d\u201e'  # the plain quote, and those that a word processor puts in its place
_MAX_FIELDS = 6  # no link with optional fields has more


@dataclass(frozen=True)
class Option:
    """An option that takes a list of values, as in `--name=a,b`. Each value makes a case."""

    name: str
    default: str
    parse: Parser
    missing_feature: str = ""  # what primlib lacks for any value but the default
    depends_on: str = ""  # another option; while that is at its default, this one has no effect

    @functools.cached_property
    def default_value(self) -> Any:
        return self.parse(self.default)

    def shortest(self, text: str) -> str:
        """Spell a value in its shortest way: `ELTWISE_RELU:0.50:0` becomes `relu:0.5`."""
        if isinstance(self.parse(text), str):
            return text
        return "+".join(map(self._shortest_link, links(text)))

    def _shortest_link(self, link: str) -> str:
        for simplify in (str.lower, _without_prefix, _with_plain_numbers):
            if self._means_the_same(simplify(link), link):
                link = simplify(link)
        parts = link.split(":")
        for count in range(1, min(len(parts), _MAX_FIELDS)):
            shortened = ":".join(parts[:count])
            if self._means_the_same(shortened, link):
                return shortened
        return link

    def _means_the_same(self, text: str, other: str) -> bool:
        try:
            return self.parse(text) == self.parse(other)
        except InvalidArgument:
            return False


def _without_prefix(link: str) -> str:
    return re.sub("^(eltwise|binary)_", "", link)


def _with_plain_numbers(link: str) -> str:
    parts = link.split(":")
    return ":".join(repr(float(part)).removesuffix(".0") if re.fullmatch(NUMBER, part) else part for part in parts)


def links(text: str) -> list[str]:
    """Split a chain into its links. A plus sign in a number, as in 1e+20, does not split it."""
    return re.split(r"(?i)\+(?![0-9.]|inf)", text) if text else []


def choice(names: Iterable[str], prefix: str = "", **aliases: str) -> Parser:
    """Make a parser for one of `names` or an alias of one, in any letter case and with an optional prefix."""
    listed = list(names)
    spellings = {name.lower(): name for name in listed} | aliases

    def parse_choice(text: str) -> str:
        return spellings.get(text.lower().removeprefix(prefix)) or check_choice("the value", text, listed)

    return parse_choice


def abbreviation(full_names: Mapping[str, str], prefix: str) -> Parser:
    """Make a parser that takes a key of `full_names` or its value, and returns the key."""
    return choice(full_names, prefix, **{full: short for short, full in full_names.items()})


def fields(parse: Parser, count: int, shared: bool = False) -> Parser:
    """Make a parser for `count` fields between colons. If `shared`, a single field may stand for them all."""

    def parse_fields(text: str) -> tuple[Any, ...]:
        parts = text.split(":")
        if shared and len(parts) == 1:
            return (parse(text),) * count
        if len(parts) != count:
            needed = f"1 or {count}" if shared else count
            raise InvalidArgument(f"{text!r} has {len(parts)} fields; it needs {needed}")
        return tuple(map(parse, parts))

    return parse_fields


def several(parse: Parser) -> Parser:
    """Make a parser for any number of fields between colons. `one_each` then fits them to a problem's tensors."""
    return lambda text: tuple(map(parse, text.split(":")))


def one_each(values: Values, option: str, count: int) -> tuple[Any, ...]:
    """Return a field for each of `count` tensors, from an option that has one for each or one for all."""
    given = values[option]
    if len(given) not in (1, count):
        raise InvalidArgument(f"--{option} has {len(given)} values; it needs 1, or {count}: one for each tensor")
    return given * count if len(given) == 1 else given


def unless_empty(parse: Parser) -> Parser:
    """Make a parser that returns None for empty text."""
    return lambda text: parse(text) if text else None


def flags(letters: str) -> Parser:
    """Make a parser for some of `letters`, which it returns in that order."""

    def parse_flags(text: str) -> str:
        given = [check_choice("the flag", letter, list(letters)) for letter in text.upper()]
        return "".join(letter for letter in letters if letter in given)

    return parse_flags


def natural(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise InvalidArgument(f"{text!r:.40} must be a whole number from 0, of at most 18 digits")
    return int(text)


def integer(text: str) -> int:
    if not re.fullmatch("[+-]?[0-9]{1,18}", text):
        raise InvalidArgument(f"{text!r:.40} must be an integer of at most 18 digits")
    return int(text)


def number(text: str) -> float:
    if not re.fullmatch(f"{NUMBER}|[+-]?inf", text.lower()):
        raise InvalidArgument(f"{text!r:.40} must be a number")
    return float(text)


def boolean(text: str) -> bool:
    return choice(("true", "false", "1", "0"))(text) in ("true", "1")


def sizes(text: str) -> tuple[int, ...]:
    """Read sizes such as `2x3x4`."""
    return tuple(map(natural, text.lower().split("x")))


def optional_sizes(text: str) -> tuple[int, ...]:
    return sizes(text) if text else ()


def dtype(text: str) -> str:
    return check_choice("the type", text.lower(), TYPES)


def optional_dtype(text: str) -> str | None:
    return None if text.lower() == "undef" else dtype(text)


@functools.cache
def tag(text: str) -> str:
    """Read a layout tag that is valid at some rank. Each case checks that it fits the rank of its own tensor."""
    if text == "any":
        return text
    for rank in range(1, MAX_RANK + 1):
        with contextlib.suppress(InvalidArgument):
            parse_tag(text, rank)
            return text
    raise InvalidArgument(f"the tag {text!r} is unknown; tags look like any, nhwc or aBcd16b, with capitals for blocks")


def optional_tag(text: str) -> str | None:
    return None if text.lower() == "undef" else tag(text)


def direction(*names: str, **aliases: str) -> Option:
    """Make the option --dir, with the first of `names` as its default."""
    return Option("dir", names[0], choice(names, "", **aliases))


def strides(tensors: int) -> Option:
    """Make the option --strides, with a field for each tensor. A field that is not empty replaces the tensor's tag."""
    return Option("strides", ":" * (tensors - 1), fields(optional_sizes, tensors))


# Options that several drivers have. "dt" is a data type, and the prefixes "s" and "d" mean src and dst.
MB = Option("mb", "0", natural)
DIRECTION = direction("FWD_D", "FWD_I", "BWD_D")  # forward for training, forward for inference, backward
INPLACE = Option("inplace", "false", boolean)
AXIS = Option("axis", "1", integer)
DT = Option("dt", "f32", dtype)
SDT = Option("sdt", "f32", dtype)
DDT = Option("ddt", "f32", dtype)
TAG = Option("tag", "abx", tag)
STAG = Option("stag", "abx", tag)
DTAG = Option("dtag", "any", tag)
DT_PAIR = Option("dt", "f32", fields(dtype, 2, shared=True))  # for src and dst
SDT_PAIR = Option("sdt", "f32:f32", fields(dtype, 2, shared=True))  # for two sources
STAG_PAIR = Option("stag", "abx:any", fields(tag, 2, shared=True))  # for two sources
