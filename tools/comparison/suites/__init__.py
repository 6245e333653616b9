"""Each module here lists its rows of the table in `SUITES`."""

from __future__ import annotations

import importlib
import pkgutil

from tools.comparison.suite import Suite


def all_suites() -> dict[str, Suite]:
    """Return every suite by its name, in the table's order."""
    suites = []
    for file in pkgutil.iter_modules(__path__):
        suites += importlib.import_module(f"{__name__}.{file.name}").SUITES
    suites.sort(key=lambda suite: suite.position)
    return {suite.name: suite for suite in suites}
