"""--match: POSIX basic regular expressions."""

from __future__ import annotations

import re

from primlib.errors import InvalidArgument

MAX_PATTERN = 4096  # characters
_PIECE = re.compile(r"\\.|\[\^?\]?(?:\[:[a-z]+:\]|[^]])*\]|.", re.DOTALL)
_SWAPPED = set("(){}|+?")  # operators after a backslash and ordinary without one: the reverse of Python
_CLASSES = {"alpha": "A-Za-z", "digit": "0-9", "alnum": "A-Za-z0-9", "upper": "A-Z", "lower": "a-z", "space": r"\s"}


def basic_regex(text: str) -> re.Pattern[str]:
    if len(text) > MAX_PATTERN:
        raise InvalidArgument(f"the pattern has {len(text)} characters; the limit is {MAX_PATTERN}")
    pieces = _PIECE.findall(text)
    translated = "".join(map(_translate, ["", *pieces], pieces))
    try:
        return re.compile(translated)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise InvalidArgument(f"this is not a basic regular expression: {error}") from None


def _translate(previous: str, piece: str) -> str:
    if piece[-1] in _SWAPPED:
        return piece[1:] or "\\" + piece
    if piece == "*" and previous in ("", "^", r"\(", r"\|"):
        return r"\*"
    if piece.startswith("[") and len(piece) > 1:
        return "[" + re.sub(r"\[:([a-z]+):\]|[\\\[]", _member, piece[1:])
    return piece


def _member(match: re.Match[str]) -> str:
    if match[1] and match[1] not in _CLASSES:
        raise InvalidArgument(f"the class {match[0]} is unknown; it must be one of {', '.join(_CLASSES)}")
    return _CLASSES[match[1]] if match[1] else "\\" + match[0]
