"""oneDNN's format tags: `acdb`, `aBcd16b`, aliases such as `nhwc`, and benchdnn's wildcard `x`."""

from __future__ import annotations

import re

from primlib.errors import InvalidArgument

LETTERS = "abcdefghijkl"
MAX_BLOCKS = 12  # as in oneDNN
Blocks = tuple[tuple[int, int], ...]  # (dim, size), outermost first

_ALIAS_ORDERS = ("ncdhw", "goidhw", "tnc", "ldnc", "ldigo", "x")


def parse_tag(tag: str, ndim: int) -> tuple[tuple[int, ...], Blocks]:
    """The dims from outermost to innermost, and the inner blocks."""
    match = re.fullmatch(r"([A-Za-z]+)((?:[1-9][0-9]{0,5}[a-z])*)", tag)
    if not match:
        raise InvalidArgument(f"layout {tag!r} is not a tag; tags look like 'abcd', 'nhwc' or 'aBcd16b'")
    outer, blocks = match[1], re.findall(r"([0-9]+)([a-z])", match[2])
    if len(blocks) > MAX_BLOCKS:
        raise InvalidArgument(f"layout {tag!r} has {len(blocks)} blocks; the limit is {MAX_BLOCKS}")
    if "x" in outer and outer != "x":
        named = max((LETTERS.find(letter) for letter in outer.lower()), default=0)
        beyond = LETTERS[ndim:]
        outer = outer.replace("x", LETTERS[max(named + 1, 2) : ndim], 1)
        outer = "".join(letter for letter in outer if letter.lower() not in beyond)
        blocks = [(size, letter) for size, letter in blocks if letter not in beyond]
    names = _dim_names(outer.lower())
    if names is None:
        raise InvalidArgument(f"layout {tag!r} is unknown; a tag names each dim once, as in 'acdb', 'nhwc' or 'hwio'")
    if len(names) != ndim:
        raise InvalidArgument(f"layout {tag!r} has {len(names)} dims; the tensor has {ndim}")
    if {letter for _, letter in blocks} != {letter.lower() for letter in outer if letter.isupper()}:
        raise InvalidArgument(f"layout {tag!r} is unknown; exactly the dims in capitals have blocks, as in 'aBcd16b'")
    order = tuple(names.index(letter) for letter in outer.lower())
    return order, tuple((names.index(letter), int(size)) for size, letter in blocks)


def format_tag(order: tuple[int, ...], blocks: Blocks) -> str:
    blocked = {dim for dim, _ in blocks}
    outer = "".join(LETTERS[dim].upper() if dim in blocked else LETTERS[dim] for dim in order)
    return outer + "".join(f"{size}{LETTERS[dim]}" for dim, size in blocks)


def _dim_names(letters: str) -> str | None:
    """`letters` in the order of the logical dims."""
    if sorted(letters) == list(LETTERS[: len(letters)]):
        return LETTERS[: len(letters)]
    for order in _ALIAS_ORDERS:
        names = "".join(letter for letter in order if letter in letters)
        if (len(names) == len(letters) > 1 and ("n" in names or "o" in names)) or letters == order:
            return names
    return None
