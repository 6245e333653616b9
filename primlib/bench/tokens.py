"""The tokens of a command line, with its batch files spliced in."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from primlib.errors import InvalidArgument

SHAPES = Path(__file__).with_name("shapes")
MAX_NESTING = 64


class UsageError(InvalidArgument):
    """The command line or a batch file cannot be understood."""


@dataclass(frozen=True)
class Token:
    text: str
    where: str = ""  # "FILE:LINE: " in a batch file

    def error(self, message: object) -> UsageError:
        shown = self.text if self.text.isprintable() else repr(self.text)
        return UsageError(f"{self.where}{shown[:200]}: {message}")


def read_tokens(arguments: Iterable[str]) -> Iterator[Token]:
    return _splice(map(Token, arguments), folders={}, parents=())


def _splice(tokens: Iterable[Token], folders: dict[Path, None], parents: tuple[Path, ...]) -> Iterator[Token]:
    """`folders` holds every batch file's folder so far, oldest first. `parents` are the files being read."""
    for token in tokens:
        option, _, name = token.text.partition("=")
        if option != "--batch":
            yield token
            continue
        path = _find(token, name, folders)
        if path.resolve() in parents:
            raise token.error(f"{path} includes itself")
        if len(parents) == MAX_NESTING:
            raise token.error(f"batch files nest deeper than the limit of {MAX_NESTING}")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise token.error(f"cannot read {path} as UTF-8 text: {error}") from None
        folders[path.parent] = None
        yield from _splice(_split(text, path), folders, (*parents, path.resolve()))


def _find(token: Token, name: str, folders: Iterable[Path]) -> Path:
    for path in (folder / name for folder in (Path(), *folders, SHAPES)):
        if os.path.exists(path) and not os.path.isdir(path):
            return path
    shipped = ", ".join(sorted(path.name for path in SHAPES.iterdir()))
    raise token.error(f"there is no such file; --batch=FILE takes a path or one of {shipped}")


def _split(text: str, path: Path) -> list[Token]:
    tokens: list[Token] = []
    glued = False
    for number, line in enumerate(text.split("\n"), 1):
        for word in line.split():
            if word.startswith("#"):
                break
            piece = word.removesuffix("\\")
            if piece and glued and tokens:
                tokens[-1] = Token(tokens[-1].text + piece, tokens[-1].where)
            elif piece:
                tokens.append(Token(piece, f"{path}:{number}: "))
            glued = piece != word
    return tokens
