"""The tokens of a command line, with its batch files spliced in."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from primlib.bench.text import UsageError, brief

SHAPES = Path(__file__).parents[1] / "shapes"
MAX_NESTING = 64
MAX_FILE = 2**25  # characters
MAX_TOKEN = 2**16  # characters
MAX_TOKENS = 2 * 10**6  # of a command line; a file counts each time that it is included


@dataclass(frozen=True, slots=True)
class Token:
    text: str
    where: str = ""  # "FILE:LINE: " in a batch file

    @property
    def is_option(self) -> bool:
        return self.text.startswith("-")

    def error(self, message: object) -> UsageError:
        shown = self.text if self.text.isprintable() and self.text else repr(self.text)
        return UsageError(f"{self.where}{shown[:200]}: {brief(message)}")


def read_tokens(arguments: Iterable[str]) -> list[Token]:
    return _Reader().splice(map(Token, arguments), parents=())


def saved_words(line: str) -> list[str]:
    """The arguments that a log or a row holds, as quoted for a shell. They open no file. Raises ValueError."""
    if len(line) > MAX_TOKEN:
        raise UsageError(f"the problem is longer than the limit of {MAX_TOKEN} characters")
    words = shlex.split(line)
    if any(word.lower().startswith("--batch") for word in words):
        raise UsageError("it has --batch; a saved problem stands alone")
    return words


class _Reader:
    """A name finds the same file throughout a run, so each is read once, however often files include each other."""

    def __init__(self) -> None:
        self._folders = {Path(): None}  # of every batch file so far, oldest first
        self._files: dict[str, list[Token]] = {}

    def splice(self, tokens: Iterable[Token], parents: tuple[Path, ...]) -> list[Token]:
        """`parents` are the files being read."""
        spliced: list[Token] = []
        for token in tokens:
            if len(token.text) > MAX_TOKEN:
                raise token.error(f"it is longer than the limit of {MAX_TOKEN} characters")
            option, _, name = token.text.partition("=")
            if option.lower() != "--batch":
                spliced.append(token)
            else:
                if name not in self._files:
                    self._files[name] = self._include(token, name, parents)
                spliced += self._files[name]
            if len(spliced) > MAX_TOKENS:
                raise token.error(f"the options and problems up to here are more than the limit of {MAX_TOKENS}")
        return spliced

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
        for path in (folder / expand_home(name) for folder in (*self._folders, SHAPES)):
            if os.path.exists(path) and not os.path.isdir(path):
                return path
        fault = "there is no such file" if name else "this option needs a value"
        shipped = ", ".join(sorted(path.name for path in SHAPES.iterdir()))
        raise token.error(f"{fault}; --batch=FILE takes a path or one of {shipped}")


def expand_home(name: str) -> Path:
    """Shells leave a ~ alone after `--option=`."""
    return Path(os.path.expanduser(name))


def _split(text: str, path: Path) -> Iterator[Token]:
    """A backslash, alone or at the end of a word, joins the next word to the last."""
    pieces: list[str] = []
    where, glued = "", False
    for number, word in _words(text):
        if piece := word.removesuffix("\\"):
            if pieces and not glued:
                yield Token("".join(pieces), where)
                pieces = []
            where = where if pieces else f"{path}:{number}: "
            pieces.append(piece)
        glued = piece != word
    if pieces:
        yield Token("".join(pieces), where)


def _words(text: str) -> Iterator[tuple[int, str]]:
    """Each after its line's number, without the comments."""
    number, start = 1, 0
    for word in re.finditer(r"#.*|(\S+)", text):
        number, start = number + text.count("\n", start, word.start()), word.start()
        if word[1]:
            yield number, word[1]
