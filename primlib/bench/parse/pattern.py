"""The patterns of --match, which are POSIX basic regular expressions, translated into Python's."""

from __future__ import annotations

import re

from primlib.errors import InvalidArgument

MAX_PATTERN = 4096  # characters
_PIECE = re.compile(r"\\.|\[\^?\]?(?:\[:[a-z]+:\]|[^]])*\]|.", re.DOTALL)  # an escape, a [...] set, or a character
_SWAPPED = set("(){}|+?")  # these are operators after a backslash and ordinary without one: the reverse of Python
_CLASSES = {"alpha": "A-Za-z", "digit": "0-9", "alnum": "A-Za-z0-9", "upper": "A-Z", "lower": "a-z", "space": r"\s"}


def basic_regex(text: str) -> re.Pattern[str]:
    if len(text) > MAX_PATTERN:
        raise InvalidArgument(f"the pattern has {len(text)} characters; the limit is {MAX_PATTERN}")
    pieces = _PIECE.findall(text)
    translated = "".join(_translate(piece, previous) for piece, previous in zip(pieces, ["", *pieces]))
    try:
        return re.compile(translated)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise InvalidArgument(f"this is not a basic regular expression: {error}") from None


def _translate(piece: str, previous: str) -> str:
    if piece in _SWAPPED:
        return "\\" + piece
    if piece[-1] in _SWAPPED:
        return piece.removeprefix("\\")
    if piece == "*" and previous in ("", "^", r"\(", r"\|"):  # with nothing to repeat, a star stands for itself
        return r"\*"
    if piece.startswith("[") and len(piece) > 1:
        return "[" + re.sub(r"\[:([a-z]+):\]|[\\\[]", _translate_set_member, piece[1:])
    return piece


def _translate_set_member(match: re.Match[str]) -> str:
    """Translate a class such as [:digit:], or escape a backslash or a bracket, which are ordinary in a POSIX set."""
    class_name = match[1]
    if not class_name:
        return "\\" + match[0]
    if class_name not in _CLASSES:
        raise InvalidArgument(f"the class {match[0]} is unknown; it must be one of {', '.join(_CLASSES)}")
    return _CLASSES[class_name]
