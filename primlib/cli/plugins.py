"""The option --plugin, which imports a user's file or module so that it can register its implementations."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from pathlib import Path

from primlib.bench.parse.tokens import expand_home
from primlib.bench.text import UsageError


def load_plugin(name: str) -> None:
    """Import a file or a module. Whatever it raises becomes a usage error that names the line."""
    is_file = name.endswith(".py") or os.sep in name
    if is_file and not os.path.isfile(expand_home(name)):
        raise UsageError(f"--plugin={name}: there is no such file")
    try:
        if is_file:
            _import_file(expand_home(name))
        else:
            importlib.import_module(name)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f"{frames[0].filename}:{frames[0].lineno}: " if frames else ""
        raise UsageError(f"--plugin={name}: {where}{type(error).__name__}: {error}") from None


def _import_file(path: Path) -> None:
    loader = importlib.machinery.SourceFileLoader(f"primlib_plugin_{path.stem}", str(path))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
    spec.has_location = True
    module = importlib.util.module_from_spec(spec)
    sys.modules[loader.name] = module  # dataclasses look for their module there
    loader.exec_module(module)
