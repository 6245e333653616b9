"""Splitting a command line into tokens, with each --batch=FILE replaced by the tokens of that file."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from primlib.bench.drivers import DRIVER_FLAGS
from primlib.bench.text import UsageError, brief

SHAPES = Path(__file__).parents[1] / "shapes"
MAX_NESTING = 64  # batch files inside batch files
MAX_FILE = 2**25  # characters
MAX_TOKEN = 2**16  # characters
MAX_TOKENS = 2 * 10**6  # in a whole command line; a file counts each time that it is included


@dataclass(frozen=True, slots=True)
class Token:
    """An option or a problem string."""

    text: str
    where: str = ""  # "FILE:LINE: " if it stands in a batch file

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-")

    @property
    def driver_name(self) -> str:
        """The name of the driver that this token selects, or "" if it selects none."""
        flag = self.text.lower()
        return flag.removeprefix("--") if flag in DRIVER_FLAGS else ""

    def error(self, message: object) -> UsageError:
        """Make an error that names this token and its place."""
        shown = self.text if self.text.isprintable() and self.text else repr(self.text)
        return UsageError(f"{self.where}{shown[:200]}: {brief(message)}")


def read_tokens(arguments: Iterable[str]) -> list[Token]:
    typed = [Token(text) for text in arguments]
    return _BatchReader(first_driver_name(typed)).splice(typed, parents=())


def first_driver_name(tokens: Iterable[Token]) -> str:
    return next((token.driver_name for token in tokens if token.driver_name), "")


def saved_words(line: str) -> list[str]:
    """Split the arguments that a log or a saved result holds, or raise ValueError. They may not open a file."""
    if len(line) > MAX_TOKEN:
        raise UsageError(f"the problem is longer than the limit of {MAX_TOKEN} characters")
    words = shlex.split(line)
    if any(word.lower().startswith("--batch") for word in words):
        raise UsageError("it has --batch; a saved problem stands alone")
    return words


class _BatchReader:
    """Reads batch files. Under one driver, a name always finds the same file, which is read only once."""

    def __init__(self, driver_name: str) -> None:
        self._driver_name = driver_name
        self._folders = {Path(): None}  # where to search: here, then beside each batch file so far
        self._files: dict[tuple[str, str], tuple[list[Token], str]] = {}  # also the driver that a file ends under

    def splice(self, tokens: Iterable[Token], parents: tuple[Path, ...]) -> list[Token]:
        """Replace each --batch by its file's tokens. `parents` are the files that are being read, outermost first."""
        spliced: list[Token] = []
        for token in tokens:
            if len(token.text) > MAX_TOKEN:
                raise token.error(f"it is longer than the limit of {MAX_TOKEN} characters")
            option, _, name = token.text.partition("=")
            if option.lower() == "--batch":
                spliced += self._tokens_of(token, name, parents)
            else:
                spliced.append(token)
                self._switch_to(token.driver_name or self._driver_name, parents)
            if len(spliced) > MAX_TOKENS:
                raise token.error(f"the options and problems up to here are more than the limit of {MAX_TOKENS}")
        return spliced

    def _switch_to(self, driver_name: str, parents: tuple[Path, ...]) -> None:
        """Forget the last driver's folders, because benchdnn's files have the same names for every driver."""
        if driver_name != self._driver_name:
            self._driver_name = driver_name
            self._folders = dict.fromkeys([Path(), *(path.parent for path in parents)])

    def _tokens_of(self, token: Token, name: str, parents: tuple[Path, ...]) -> list[Token]:
        key = self._driver_name, name
        if key not in self._files:
            tokens = self._include(token, name, parents)
            self._files[key] = tokens, self._driver_name
        tokens, last_driver_name = self._files[key]
        self._switch_to(last_driver_name, parents)
        return tokens

    def _include(self, token: Token, name: str, parents: tuple[Path, ...]) -> list[Token]:
        path = self._find(token, name)
        if path.resolve() in parents:
            raise token.error(f"{path} includes itself")
        if len(parents) == MAX_NESTING:
            raise token.error(f"batch files nest deeper than the limit of {MAX_NESTING}")
        try:
            with path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_FILE + 1)
        except (OSError, UnicodeError) as error:
            raise token.error(f"cannot read {path} as UTF-8 text: {error}") from None
        if len(text) > MAX_FILE:
            raise token.error(f"{path} is longer than the limit of {MAX_FILE} characters")
        if "\0" in text:
            raise token.error(f"cannot read {path} as UTF-8 text: it has zero bytes, as UTF-16 and binary files do")
        self._folders[path.parent] = None
        return self.splice(_split(text, path), (*parents, path.resolve()))

    def _find(self, token: Token, name: str) -> Path:
        for folder in (*self._folders, Path("inputs", self._driver_name), SHAPES):
            path = folder / expand_home(name)
            if os.path.exists(path) and not os.path.isdir(path):
                return path
        fault = "there is no such file" if name else "this option needs a value"
        shipped = ", ".join(sorted(path.name for path in SHAPES.iterdir()))
        raise token.error(f"{fault}; --batch=FILE takes a path or one of {shipped}")


def expand_home(name: str) -> Path:
    """Expand a leading ~, which shells leave alone after `--option=`."""
    return Path(os.path.expanduser(name))


def _split(text: str, path: Path) -> Iterator[Token]:
    """Yield the tokens of a batch file. A backslash, alone or at the end of a word, joins the next word to the last."""
    pieces: list[str] = []
    where = ""
    joins_next = False
    for line_number, word in _words(text):
        piece = word.removesuffix("\\")
        if piece:
            if pieces and not joins_next:
                yield Token("".join(pieces), where)
                pieces = []
            if not pieces:
                where = f"{path}:{line_number}: "
            pieces.append(piece)
        joins_next = word.endswith("\\")
    if pieces:
        yield Token("".join(pieces), where)


def _words(text: str) -> Iterator[tuple[int, str]]:
    """Yield each word outside a comment, with the number of its line."""
    line_number = 1
    counted_to = 0
    for match in re.finditer(r"#.*|(\S+)", text):
        line_number += text.count("\n", counted_to, match.start())
        counted_to = match.start()
        if match[1]:
            yield line_number, match[1]
