"""Reading users' text within limits, and printing it so that it cannot steer a terminal."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from primlib.errors import InvalidArgument

MAX_LINE = 2**24  # characters in a line of a log or of a file of results
_CONTROL_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")  # Unicode's controls, format marks, surrogates and line breaks


class UsageError(InvalidArgument):
    """The command line, or a file that it names, cannot be understood."""


def printable(line: str) -> str:
    """Return the line with an escape for each character that would steer a terminal or begin another line."""
    if line.isprintable():
        return line
    return "".join(map(_escape_control, line))


def _escape_control(character: str) -> str:
    if character == "\t" or unicodedata.category(character) not in _CONTROL_CATEGORIES:
        return character
    return ascii(character)[1:-1]


def brief(message: object) -> str:
    """Return the message with each word cut to 300 characters."""
    return re.sub(r"(\S{300})\S+", r"\1...", str(message))


def remark_on_non_ascii(text: str) -> str:
    """Name the first character that is not printable ASCII, if there is one: a dash can look just like a hyphen."""
    found = re.search("[^ -~]", text)
    if not found:
        return ""
    name = f"U+{ord(found[0]):04X} {unicodedata.name(found[0], '')}".strip()
    return f" (it has the character {name}; only names and paths may be more than printable ASCII)"


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line of the file that is not blank, with its number.

    A log holds other programs' output too, so bytes that are not UTF-8 are no error.
    """
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = iter(lambda: file.readline(MAX_LINE + 1), "")
        for number, line in enumerate(lines, 1):
            if len(line) > MAX_LINE:
                raise UsageError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE} characters")
            if line.strip():
                yield number, line.strip()
