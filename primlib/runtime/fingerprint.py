"""The fingerprint of primlib's own code, which is a part of the key of everything that this code computed."""

from __future__ import annotations

import functools
import hashlib
import os
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


@functools.cache
def of_sources() -> str:
    """A hash of the names and the text of all modules and templates. It is the same wherever they are installed."""
    digest = hashlib.sha256()
    for folder, subfolders, files in os.walk(PACKAGE):
        subfolders[:] = sorted(name for name in subfolders if name != "__pycache__")
        within_package = folder.removeprefix(str(PACKAGE))
        for name in sorted(files):
            if name.endswith((".py", ".mako")) and not name.startswith("."):  # an editor's lock may be a dead link
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    text = file.read()
                digest.update(f"{within_package}/{name} {len(text)}\n".encode() + text)
    return digest.hexdigest()
