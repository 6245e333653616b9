"""Packages that only some features need."""

from __future__ import annotations

import importlib
from typing import Any

from primlib.errors import Error


class MissingExtra(Error, ImportError):
    """An optional package is not installed."""


def load(module: str, extra: str) -> Any:
    """The module, or an error with the line that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(f'{error.name} is not installed; run: pip install "primlib[{extra}]"') from error
