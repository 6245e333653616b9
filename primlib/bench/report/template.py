"""--perf-template: a line of the user's own for each timed case."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

from primlib.errors import InvalidArgument

_STANDARD = "perf,%engine%,%impl%,%name%,%prb%,%Gops%,%-time%,%-Gflops%,%0time%,%0Gflops%"
_TEXTS = {"engine": "engine", "impl": "impl", "name": "name", "prb": "problem", "idx": "index"}
_TIMES = {"": "min_ms", "-": "min_ms", "0": "avg_ms", "+": "max_ms"}
_UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}
_FIELD = re.compile(f"%(?:({'|'.join(_TEXTS)})|([-0+]?)([KMG]?)(time|ops|flops|bw))%")


def check_template(text: str) -> str:
    if unknown := re.search("%[^%]*%?", _FIELD.sub("", text)):
        raise InvalidArgument(f"{unknown[0]} is unknown; the fields are {', '.join(_TEXTS)}, time, ops, flops and bw")
    return _STANDARD if text in ("def", "csv") else text


def fill_template(template: str, record: Mapping[str, Any]) -> str:
    """Each part between commas is one CSV field."""

    def value(match: re.Match[str]) -> str:
        text, statistic, unit, quantity = match.groups()
        if text:
            return _inert(record["name"]) if text == "name" else str(record[_TEXTS[text]])
        ms, flops = record[_TIMES[statistic]], record["flops"]
        amounts = {"time": ms, "ops": flops, "flops": flops / ms * 1e3, "bw": record["bytes"] / ms * 1e3}
        return f"{amounts[quantity] / _UNITS[unit]:g}"

    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(_FIELD.sub(value, part) for part in template.split(","))
    return line.getvalue()


def _inert(name: str) -> str:
    """A spreadsheet reads a cell that begins with an apostrophe as text, not as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
