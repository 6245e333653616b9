"""oneDNN's format tags: `acdb`, `aBcd16b`, aliases such as `nhwc`, and benchdnn's wildcard `x`.

A tag names the dims from outermost to innermost, with `a` for dim 0, `b` for dim 1, and so on. A dim in capitals is
split into blocks, whose sizes follow: in `aBcd16b`, 16 neighbours along dim 1 lie together, inside everything else.
"""

from __future__ import annotations

import re

from primlib.errors import InvalidArgument

LETTERS = "abcdefghijkl"
MAX_BLOCKS = 12  # as in oneDNN
Blocks = tuple[tuple[int, int], ...]  # (dim, size), outermost first

# The letters that aliases use, in the order of the logical dims.
_ALIAS_ORDERS = ("ncdhw", "goidhw", "tnc", "ldnc", "ldigo", "x")


def parse_tag(tag: str, ndim: int) -> tuple[tuple[int, ...], Blocks]:
    """Return the dims from outermost to innermost, and the inner blocks."""
    match = re.fullmatch(r"([A-Za-z]+)((?:[1-9][0-9]{0,5}[a-z])*)", tag)
    if not match:
        raise InvalidArgument(f"layout {tag!r} is not a tag; tags look like 'abcd', 'nhwc' or 'aBcd16b'")
    outer = match[1]
    blocks = re.findall(r"([0-9]+)([a-z])", match[2])
    if len(blocks) > MAX_BLOCKS:
        raise InvalidArgument(f"layout {tag!r} has {len(blocks)} blocks; the limit is {MAX_BLOCKS}")
    if "x" in outer and outer != "x":
        outer, blocks = _expand_wildcard(outer, blocks, ndim)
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
    """Return the tag in letters that `parse_tag` reads as this order and these blocks."""
    blocked = {dim for dim, _ in blocks}
    outer = "".join(LETTERS[dim].upper() if dim in blocked else LETTERS[dim] for dim in order)
    return outer + "".join(f"{size}{LETTERS[dim]}" for dim, size in blocks)


def _expand_wildcard(outer: str, blocks: list[tuple[str, str]], ndim: int) -> tuple[str, list[tuple[str, str]]]:
    """Put the dims after the last named one in place of `x`, and drop those that the tensor lacks.

    So `axb` is `acdb` at rank 4, `ab` at rank 2, and `a` at rank 1.
    """
    last_named = max(LETTERS.find(letter) for letter in outer.lower())
    expanded = outer.replace("x", LETTERS[max(last_named + 1, 2) : ndim], 1)
    lacking = LETTERS[ndim:]
    kept = "".join(letter for letter in expanded if letter.lower() not in lacking)
    return kept, [(size, letter) for size, letter in blocks if letter not in lacking]


def _dim_names(letters: str) -> str | None:
    """Return `letters` in the order of the logical dims, or None if they are no tag's."""
    if sorted(letters) == list(LETTERS[: len(letters)]):
        return LETTERS[: len(letters)]
    for order in _ALIAS_ORDERS:
        names = "".join(letter for letter in order if letter in letters)
        # An alias may leave letters out, as nchw does d, if it keeps the batch or the output channels.
        is_shortened = len(names) == len(letters) > 1 and ("n" in names or "o" in names)
        if is_shortened or letters == order:
            return names
    return None
