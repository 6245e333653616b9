"""Rendered C as a person would lay it out. Templates can then print sizes and tests without asking if they matter."""

from __future__ import annotations

import re
from collections import Counter

_NEUTRAL = re.compile(r" [*/] 1(?![\w.])| [-+] 0(?=[)\],;]| [-+<])")
_ALWAYS = re.compile(r"^( *)if \(true\) (?=(?:.*;|\{\n(?:\1 .*\n)*\1\})\n(?! *else\b))", re.MULTILINE)
_NEVER = re.compile(r"(?<=[;{}]\n) *if \(!\(true\)\) \w+;\n")
_CONSTANTS = re.compile(r"const index_t (\w+ = [^;]*);")
_DECLARATOR = re.compile(r"(\w+) = (.*?)(?:, (?=\w+ = )|$)")
_HEADER = re.compile(r"(\} )?(else|(else )?(for|if) \(.*\))")  # of a statement whose body has no braces
_WORD = re.compile(r"\w+")


def simplified(source: str) -> str:
    """Indented, and without `* 1`, `+ 0`, tests that always hold and indices that nothing reads."""
    lines = _without_unused([line.strip() for line in _NEUTRAL.sub("", source).splitlines()])
    return _NEVER.sub("", _ALWAYS.sub(r"\1", indented("\n".join(lines))))


def indented(source: str) -> str:
    """By nesting. Blank lines stay between functions, and stand ahead of the comments inside them."""
    lines: list[str] = []
    levels, headers = [-1], 0  # of the lines whose brackets are open; the headers that wait for their body
    for line in map(str.strip, source.splitlines()):
        code = line.partition("//")[0].rstrip()
        if not line:
            lines += [""] * (len(levels) == 1 and lines[-1:] != [""])
            continue
        level = levels[-1] + (0 if code.startswith(("}", ")")) else 1 + headers)
        if line == "{" and headers and _HEADER.fullmatch(lines[-1].strip()):
            lines[-1], level = lines[-1] + " {", level - 1
        else:
            starts_comment = not code and level and lines[-1].endswith((";", "}"))
            lines += [""] * bool(starts_comment) + ["  " * level + line]
        opened = sum(map(code.count, "{(")) - sum(map(code.count, "})"))
        levels = levels + [level] * opened if opened >= 0 else levels[: max(1, len(levels) + opened)]
        if code and not code.startswith("#"):
            headers = headers + 1 if _HEADER.fullmatch(code) else 0
    return "\n".join(lines).strip() + "\n"


def _without_unused(lines: list[str]) -> list[str]:
    matches = enumerate(map(_CONSTANTS.fullmatch, lines))
    declared = {number: _DECLARATOR.findall(match[1]) for number, match in matches if match}
    reads = Counter(_WORD.findall("\n".join(lines)))
    reads.subtract(name for pairs in declared.values() for name, _ in pairs)
    for number in reversed(declared):
        kept: list[str] = []
        for name, value in reversed(declared[number]):
            if reads[name]:
                kept.insert(0, f"{name} = {value}")
            else:
                reads.subtract(_WORD.findall(value))
        lines[number] = f"const index_t {', '.join(kept)};" if kept else ""
    return lines
