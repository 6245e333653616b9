"""Packages that only some features need."""

from __future__ import annotations

import importlib
from typing import Any

from primlib.errors import Error


class MissingExtra(Error, ImportError):
    """An optional package is not installed."""


def load(module: str, extra: str) -> Any:
    """Import an optional package's module. If it is missing, the error has the command that installs the `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(f'{error.name} is not installed; run: pip install "primlib[{extra}]"') from error
