"""Users' text on its way in and out."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from primlib.errors import InvalidArgument

MAX_LINE = 2**24  # characters, in a log or a file of rows
_STEERING = ("Cc", "Cf", "Cs", "Zl", "Zp")  # Unicode's controls, format marks, surrogates and line breaks


class UsageError(InvalidArgument):
    """The command line or a file that it names cannot be understood."""


def printable(line: str) -> str:
    """With escapes for whatever would steer a terminal or begin another line. Tabs stay."""
    if line.isprintable():
        return line
    return "".join(ascii(c)[1:-1] if c != "\t" and unicodedata.category(c) in _STEERING else c for c in line)


def brief(message: object) -> str:
    """Without the bulk of any long word."""
    return re.sub(r"(\S{300})\S+", r"\1...", str(message))


def foreign_character(text: str) -> str:
    """A remark on the first one that is not plain ASCII, since it may look just like the right one."""
    if found := re.search("[^ -~]", text):
        name = f"U+{ord(found[0]):04X} {unicodedata.name(found[0], '')}".strip()
        return f" (it has the character {name}; only names and paths may be more than printable ASCII)"
    return ""


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank. A log holds other programs' output too, so bytes that are not UTF-8 are no error."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise UsageError(f"{path}:{number}: the line is longer than the limit of {MAX_LINE} characters")
            if line := line.strip():
                yield number, line
