"""Mistakes in a plug-in's planner, template or C, each told with the file and the line that its author wrote."""

from __future__ import annotations

import contextlib
import linecache
import os
import re
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mako.exceptions import CompileException, SyntaxException
from mako.template import ModuleInfo, Template

from primlib.errors import Error, InvalidArgument
from primlib.planning.require import Declined

MAX_COMPILER_ERRORS = 3  # later ones mostly follow from these
_NOT_THE_AUTHORS = (f"{Path(__file__).parents[2]}{os.sep}", contextlib.__file__, "<")  # how such files' names start
_PLACEHOLDER = re.compile(r"\$\{.*?\}(?![^$]*\})")
_COMPILER_ERROR = re.compile(r"^(?=.*\berror\b).*?(\d+):\d+: (?:(?:fatal )?error: )?(.+)$", re.MULTILINE)


@dataclass(frozen=True)
class TemplateOrigin:
    """A plug-in's template, and the line of Python that gave it to `plugin.template`."""

    text: str
    file: str
    call_line: int

    def explain(self, number: int, mistake: str) -> str:
        """The place of line `number` of the template, the mistake, and then the line itself."""
        lines = self.text.split("\n")
        number = min(max(number, 1), len(lines))
        return f"{self._place(lines, number)}: {mistake}\n    {lines[number - 1].strip()}"

    def _place(self, lines: Sequence[str], number: int) -> str:
        """The template is looked for in the file, since its text may have been indented, or read from elsewhere."""
        in_file = linecache.getlines(self.file)

        def agreement(start: int) -> int:
            return sum(own.strip() in other for own, other in zip(lines, in_file[start:]) if own.strip())

        wanted = lines[number - 1].strip()
        starts = [at - number for at, line in enumerate(in_file, 1) if wanted and wanted in line and at >= number]
        if not starts:
            return f"{self.file}:{self.call_line}: in line {number} of the template"
        return f"{self.file}:{max(starts, key=agreement) + number}"


ORIGINS: dict[str, TemplateOrigin] = {}  # by the name of the template's kernel


@contextlib.contextmanager
def in_planner(name: str, planner: Any) -> Iterator[None]:
    """Make whatever a plug-in's planner raises, but for `Declined`, a library error that names the planner's line."""
    try:
        yield
    except (Declined, MemoryError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_AUTHORS)]
        code = getattr(planner, "__code__", None)
        in_its_file = [frame for frame in own if code and frame.filename == code.co_filename]
        if own:
            frame = (in_its_file or own)[-1]
            place, line = f"{frame.filename}:{frame.lineno}: ", f"\n    {frame.line}"
        else:  # it has returned something other than plans
            place, line = f"{code.co_filename}:{code.co_firstlineno}: " if code else "", ""
        kind = type(error) if isinstance(error, Error) else Error
        raise kind(f"{place}the planner of {name} raised {_described(error)}{line}") from error


@contextlib.contextmanager
def in_parser(origin: TemplateOrigin) -> Iterator[None]:
    """Make Mako's complaint about the syntax of a plug-in's template a library error that names the line."""
    try:
        yield
    except (SyntaxException, CompileException) as error:
        mistake = re.sub(r"( in file .*)? at line: \d+ char: \d+$", "", str(error))
        raise InvalidArgument(origin.explain(error.lineno, mistake)) from None


@contextlib.contextmanager
def in_template(kernel: str, template: Template) -> Iterator[None]:
    """Make whatever a plug-in's template raises as it is rendered a library error that names the template's line."""
    try:
        yield
    except Exception as error:
        if kernel not in ORIGINS:
            raise
        raise Error(ORIGINS[kernel].explain(_failing_line(template, error), _described(error))) from error


def _failing_line(template: Template, error: Exception) -> int:
    undefined = isinstance(error, NameError) and re.match(r"'(\w+)' is not defined", str(error))
    if undefined:  # Mako looks up all names before it runs the first line
        uses = re.compile(rf"(\$\{{|<%|^\s*%).*\b{undefined[1]}\b")
        for pattern in uses, re.compile(rf"\b{undefined[1]}\b"):
            for number, line in enumerate(template.source.split("\n"), 1):
                if pattern.search(line):
                    return number
    line_map = ModuleInfo.get_module_source_metadata(template.code, full_line_map=True)["full_line_map"]
    frames = traceback.walk_tb(error.__traceback__)
    python_lines = [number for frame, number in frames if frame.f_globals is vars(template.module)]
    return line_map[python_lines[-1] - 1] if python_lines else 1


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def explain_build_log(source: str, log: str) -> str:
    """The compiler's first errors at their lines of the template. It is empty unless `source` is a plug-in's."""
    signature = re.search(r"^void (plugin_\w+)\(", source, re.MULTILINE)
    if not signature or signature[1] not in ORIGINS:
        return ""
    origin = ORIGINS[signature[1]]
    c_lines = [line.strip() for line in source.split("\n")]
    explained = []
    for number, mistake in _COMPILER_ERROR.findall(log)[:MAX_COMPILER_ERRORS]:
        c_line = c_lines[min(int(number), len(c_lines)) - 1]
        repeats = c_lines[: int(number) - 1].count(c_line)
        template_line = _line_that_prints(origin.text, c_line, repeats)
        if template_line is None:
            text = f"{origin.file}:{origin.call_line}: in the C around the template: {mistake}"
        else:
            text = origin.explain(template_line, mistake)
        explained.append(text if text.endswith(f"\n    {c_line}") else f"{text}\n    in C: {c_line}")
    return "\n".join(explained)


def _line_that_prints(template: str, c_line: str, repeats: int) -> int | None:
    """The number of the template's line that fits a line of C best, where a placeholder fits any text.

    If several fit equally well, `repeats` says how often the same line of C has come before.
    """
    c_words = set(re.findall(r"\w+", c_line))
    scores = {}
    for number, line in enumerate(map(str.strip, template.split("\n")), 1):
        pieces = _PLACEHOLDER.split(line)
        pattern = ".*".join(map(re.escape, pieces)) + r"( \{)?"  # a brace on the next line is moved up to this one
        shared_words = len(c_words & set(re.findall(r"\w+", line)))
        score = len("".join(pieces)), shared_words
        if any(score) and re.fullmatch(pattern, c_line):
            scores[number] = score
    best = [number for number, score in scores.items() if score == max(scores.values())]
    return best[min(repeats, len(best) - 1)] if best else None
