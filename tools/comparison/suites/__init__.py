"""Each module here lists its rows of the table in `SUITES`."""

from __future__ import annotations

import importlib
import pkgutil

from tools.comparison.suite import Suite


def all_suites() -> dict[str, Suite]:
    """By name, in the table's order."""
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    suites = sorted((suite for module in modules for suite in module.SUITES), key=lambda suite: suite.position)
    return {suite.name: suite for suite in suites}
