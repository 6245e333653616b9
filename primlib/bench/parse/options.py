"""Options, and the parsers of their values. A parser raises InvalidArgument."""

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
Values = Mapping[str, Any]  # one parsed value for each option, by name

TYPES = tuple(dict.fromkeys((*DTYPES, "f64", "f8_e5m2", "f8_e4m3", "f4_e2m1", "f4_e3m0", "e8m0", "s4", "u4")))
_MOST_FIELDS = 6  # of a value whose last ones have defaults
NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
QUOTES = '"\u201c\u201d\u201e'  # also as a word processor sets them


@dataclass(frozen=True)
class Option:
    """`--name=a,b`: a list of values, each of which makes a case."""

    name: str
    default: str
    parse: Parser
    unbuilt: str = ""  # the missing feature that any value but the default needs
    refines: str = ""  # an option that this one has no effect without

    @functools.cached_property
    def default_value(self) -> Any:
        return self.parse(self.default)

    def shortest(self, text: str) -> str:
        """The same value in lower case, with plain numbers, and without the prefixes and fields that it can spare."""
        if isinstance(self.parse(text), str):
            return text
        return "+".join(map(self._shortest_link, links(text)))

    def _shortest_link(self, link: str) -> str:
        def is_same(text: str) -> bool:
            with contextlib.suppress(InvalidArgument):
                return self.parse(text) == self.parse(link)
            return False

        for rewrite in (str.lower, functools.partial(re.sub, "^(eltwise|binary)_", ""), _plain_numbers):
            link = rewrite(link) if is_same(rewrite(link)) else link
        parts = link.split(":")
        cuts = (":".join(parts[:count]) for count in range(1, min(len(parts), _MOST_FIELDS)))
        return next(filter(is_same, cuts), link)


def links(text: str) -> list[str]:
    """The parts of a chain. A + in a number, as in 1e+20, joins none."""
    return re.split(r"(?i)\+(?![0-9.]|inf)", text) if text else []


def _plain_numbers(text: str) -> str:
    parts = text.split(":")
    return ":".join(repr(float(part)).removesuffix(".0") if re.fullmatch(NUMBER, part) else part for part in parts)


def choice(names: Iterable[str], prefix: str = "", **aliases: str) -> Parser:
    """One of `names`, in any case and with an optional prefix."""
    listed = list(names)
    spellings = {name.lower(): name for name in listed} | aliases
    return lambda text: spellings.get(text.lower().removeprefix(prefix)) or check_choice("the value", text, listed)


def abbreviation(names: Mapping[str, str], prefix: str) -> Parser:
    """A key of `names`, for which its value may stand."""
    return choice(names, prefix, **{full: short for short, full in names.items()})


def fields(parse: Parser, count: int, shared: bool = False) -> Parser:
    """`count` values between colons. If `shared`, a single value serves them all."""

    def parse_fields(text: str) -> tuple[Any, ...]:
        parts = text.split(":")
        if len(parts) != count and not (shared and len(parts) == 1):
            raise InvalidArgument(f"{text!r} has {len(parts)} fields; it needs {'1 or ' * shared}{count}")
        return tuple(map(parse, parts)) * (count // len(parts))

    return parse_fields


def several(parse: Parser) -> Parser:
    """Any number of values between colons. `one_each` fits them to a problem's tensors."""
    return lambda text: tuple(map(parse, text.split(":")))


def one_each(values: Values, option: str, count: int) -> tuple[Any, ...]:
    """The values of an option that takes one for all of `count` tensors, or one for each."""
    given = values[option]
    if len(given) not in (1, count):
        raise InvalidArgument(f"--{option} has {len(given)} values; it needs 1, or {count}: one for each tensor")
    return given * (count // len(given))


def flags(letters: str) -> Parser:
    """Some of `letters`, which come back in that order."""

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
    return tuple(map(natural, text.lower().split("x")))


def dtype(text: str) -> str:
    return check_choice("the type", text.lower(), TYPES)


def optional_dtype(text: str) -> str | None:
    return None if text.lower() == "undef" else dtype(text)


@functools.cache
def tag(text: str) -> str:
    """A tag that some rank allows. Whether it fits a problem's rank is that case's concern."""
    for rank in range(1, MAX_RANK + 1):
        with contextlib.suppress(InvalidArgument):
            if text == "any" or parse_tag(text, rank):
                return text
    raise InvalidArgument(f"the tag {text!r} is unknown; tags look like any, nhwc or aBcd16b, with capitals for blocks")


def optional_tag(text: str) -> str | None:
    return None if text.lower() == "undef" else tag(text)


def direction(*names: str) -> Option:
    """--dir, with the first of `names` as its default."""
    return Option("dir", names[0], choice(names))


MB = Option("mb", "0", natural)
DIRECTION = direction("FWD_D", "FWD_I", "BWD_D")
INPLACE = Option("inplace", "false", boolean)
AXIS = Option("axis", "1", integer)
DT, SDT, DDT = (Option(name, "f32", dtype) for name in ("dt", "sdt", "ddt"))
TAG, STAG, DTAG = Option("tag", "abx", tag), Option("stag", "abx", tag), Option("dtag", "any", tag)
DT_PAIR = Option("dt", "f32", fields(dtype, 2, shared=True))  # of src and dst
SDT_PAIR = Option("sdt", "f32:f32", fields(dtype, 2, shared=True))  # of two sources
STAG_PAIR = Option("stag", "abx:any", fields(tag, 2, shared=True))
