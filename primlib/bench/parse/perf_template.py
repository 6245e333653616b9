"""The templates of --perf-template, which print a line of CSV for each timed case.

A field is a text such as `%impl%`, or a figure such as `%-Gflops%`: a statistic, a unit and a quantity.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping

from primlib.errors import InvalidArgument

_STANDARD = "perf,%engine%,%impl%,%name%,%prb%,%Gops%,%-time%,%-Gflops%,%0time%,%0Gflops%"
_OPTIONS = (  # these show the case's value of the option with that name, or nothing if its driver has none
    *("dir", "prop", "alg", "flags", "axis", "group", "mb", "dt", "sdt", "ddt", "bia_dt", "cfg"),
    *("tag", "stag", "wtag", "dtag", "stat_tag", "activation", "direction"),
)
_TEXTS = ("engine", "impl", "name", "prb", "idx", "desc", "driver", "attr", *_OPTIONS)
_QUANTITIES = ("time", "ops", "flops", "bw", "ibytes", "obytes", "iobytes", "ctime", "cpdtime", "cptime")
_UNMEASURED = ("clocks", "freq")  # these stay empty
_UNITS = {"": 1, "K": 1e3, "M": 1e6, "G": 1e9}
_FIELD = re.compile(f"%(?:({'|'.join(_TEXTS)})|([-0+]?)([KMG]?)({'|'.join(_QUANTITIES + _UNMEASURED)}))%")


def check_template(text: str) -> str:
    """Return the template that `text` stands for, or refuse it if it has an unknown field."""
    unknown = re.search("%[^%]*%?", _FIELD.sub("", text))
    if unknown:
        raise InvalidArgument(f"{unknown[0]} is unknown; the fields are {', '.join(_TEXTS + _QUANTITIES)}")
    return _STANDARD if text in ("def", "csv") else text


def fill_template(template: str, texts: Mapping[str, str], figures: Mapping[str, Mapping[str, float]]) -> str:
    """Fill a template. `figures` has the quantities of each statistic. Each part between commas becomes one cell."""

    def value(field: re.Match[str]) -> str:
        text, statistic, unit, quantity = field.groups()
        if text == "name":
            return _as_spreadsheet_text(texts[text])
        if text:
            return texts.get(text, "")
        if quantity in _UNMEASURED:
            return ""
        return f"{figures[statistic or '-'][quantity] / _UNITS[unit]:g}"

    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(_FIELD.sub(value, part) for part in template.split(","))
    return line.getvalue()


def _as_spreadsheet_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would read as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
