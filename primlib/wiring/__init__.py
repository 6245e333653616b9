"""Entries on their way into the central lists."""

import importlib
import pkgutil
from typing import Any


def collect(kind: str) -> Any:
    merged: dict[Any, Any] = {}
    for module in pkgutil.iter_modules(__path__):
        merged |= getattr(importlib.import_module(f"primlib.wiring.{module.name}"), kind, dict)()
    return merged
