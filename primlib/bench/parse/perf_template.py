"""The templates of --perf-template, which print a line of CSV for each timed case.

A field is a text such as `%impl%`, or a figure such as `%-Gflops%`: a statistic, a unit and a quantity.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping
from typing import Any

from primlib.errors import InvalidArgument

_STANDARD = "perf,%engine%,%impl%,%name%,%prb%,%Gops%,%-time%,%-Gflops%,%0time%,%0Gflops%"
_TEXTS = {"engine": "engine", "impl": "impl", "name": "name", "prb": "problem", "idx": "index"}  # the keys of a row
_STATISTICS = {"": "min_ms", "-": "min_ms", "0": "avg_ms", "+": "max_ms"}
_UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}
_FIELD = re.compile(f"%(?:({'|'.join(_TEXTS)})|([-0+]?)([KMG]?)(time|ops|flops|bw))%")


def check_template(text: str) -> str:
    """Return the template that `text` stands for, or refuse it if it has an unknown field."""
    unknown = re.search("%[^%]*%?", _FIELD.sub("", text))
    if unknown:
        raise InvalidArgument(f"{unknown[0]} is unknown; the fields are {', '.join(_TEXTS)}, time, ops, flops and bw")
    return _STANDARD if text in ("def", "csv") else text


def fill_template(template: str, row: Mapping[str, Any]) -> str:
    """Fill a template from a case's row of --json. Each part between commas becomes one cell."""

    def value(field: re.Match[str]) -> str:
        text, statistic, unit, quantity = field.groups()
        if text == "name":
            return _as_spreadsheet_text(row["name"])
        if text:
            return str(row[_TEXTS[text]])
        ms = row[_STATISTICS[statistic]]
        amounts = {"time": ms, "ops": row["flops"], "flops": row["flops"] / ms * 1e3, "bw": row["bytes"] / ms * 1e3}
        return f"{amounts[quantity] / _UNITS[unit]:g}"

    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(_FIELD.sub(value, part) for part in template.split(","))
    return line.getvalue()


def _as_spreadsheet_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would read as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
