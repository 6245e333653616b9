"""Lays out rendered C as a person would.

A template's indentation follows its own control lines, so the C is indented again by its nesting. A template may also
print a stride of 1 or a test that always holds without asking whether it matters, and those are dropped here. These
rules work on text and are kept few: other dead code is better left out by the planner that would cause it.
"""

from __future__ import annotations

import re
from collections import Counter

_NEUTRAL_ARITHMETIC = re.compile(r" [*/] 1(?![\w.])| [-+] 0(?=[)\],;]| [-+<])")  # * 1, / 1, + 0 and - 0
_ALWAYS_TAKEN = re.compile(r"^( *)if \(true\) (?=(?:.*;|\{\n(?:\1 .*\n)*\1\})\n(?! *else\b))", re.MULTILINE)
_NEVER_TAKEN = re.compile(r"(?<=[;{}]\n) *if \(!\(true\)\) \w+;\n")
_INDEX_DECLARATION = re.compile(r"const index_t (\w+ = [^;]*);")
_DECLARATOR = re.compile(r"(\w+) = (.*?)(?:, (?=\w+ = )|$)")
_BRACELESS_HEAD = re.compile(r"(\} )?(else|(else )?(for|if) \(.*\))")  # its body is on the next line
_WORD = re.compile(r"\w+")


def simplified(source: str) -> str:
    """The source indented, and without `* 1`, `+ 0`, tests that always hold and indices that nothing reads."""
    source = _NEUTRAL_ARITHMETIC.sub("", source)
    source = indented(_without_unused_indices(source))
    source = _ALWAYS_TAKEN.sub(r"\1", source)
    return _NEVER_TAKEN.sub("", source)


def indented(source: str) -> str:
    """The source indented by its nesting. Blank lines stay between functions, and go ahead of comments inside them."""
    lines: list[str] = []
    open_levels: list[int] = []  # for each open bracket, the level of the line that opened it
    waiting_heads = 0  # the lines just above, such as `for (...)`, whose body has not begun
    for line in map(str.strip, source.splitlines()):
        if not line:
            if not open_levels and lines[-1:] != [""]:
                lines.append("")
            continue

        code = line.partition("//")[0].rstrip()
        level = open_levels[-1] if open_levels else -1
        if not code.startswith(("}", ")")):
            level += 1 + waiting_heads

        if line == "{" and waiting_heads and _BRACELESS_HEAD.fullmatch(lines[-1].strip()):
            lines[-1] += " {"
            level -= 1
        else:
            starts_comment = not code and level and lines[-1].endswith((";", "}"))
            if starts_comment:
                lines.append("")
            lines.append("  " * level + line)

        opened = code.count("{") + code.count("(") - code.count("}") - code.count(")")
        if opened >= 0:
            open_levels += [level] * opened
        else:
            del open_levels[opened:]
        if code and not code.startswith("#"):
            waiting_heads = waiting_heads + 1 if _BRACELESS_HEAD.fullmatch(code) else 0
    return "\n".join(lines).strip() + "\n"


def _without_unused_indices(source: str) -> str:
    """The source without each `const index_t` that nothing reads, or that only such others read."""
    lines = [line.strip() for line in source.splitlines()]
    declarators = {}  # for each line that declares indices, their names and values
    for number, line in enumerate(lines):
        if declaration := _INDEX_DECLARATION.fullmatch(line):
            declarators[number] = _DECLARATOR.findall(declaration[1])

    reads = Counter(_WORD.findall(source))
    reads.subtract(name for pairs in declarators.values() for name, _ in pairs)
    for number in reversed(declarators):
        kept: list[str] = []
        for name, value in reversed(declarators[number]):
            if reads[name]:
                kept.insert(0, f"{name} = {value}")
            else:
                reads.subtract(_WORD.findall(value))
        lines[number] = f"const index_t {', '.join(kept)};" if kept else ""
    return "\n".join(lines)
