"""The note by which a cache folder says that `primlib compile` has filled it, and for which devices."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from pathlib import Path

from primlib.errors import PerformanceWarning, warn
from primlib.runtime import settings
from primlib.runtime.diskcache import MALFORMED

FORMAT = {"format": "primlib compiled folder", "version": 1}
MAX_BYTES = 2**20  # of the note


def note_path() -> Path:
    return settings.cache_folder() / "compiled.json"


def has_note() -> bool:
    return os.path.isfile(note_path())


def is_compiled_for(identity: str) -> bool:
    """Whether the note lists this identity, which is all that plans and binaries depend on. If not, it warns."""
    targets = _targets()
    if _digest(identity) in targets:
        return True
    found = f"is for {'; '.join(targets.values())}" if targets else "is damaged, or of another version"
    consequence = "so kernels are compiled as usual; run `primlib compile` here, with this primlib"
    warn(f"{note_path()} {found}. It does not match this primlib and device, {consequence}", PerformanceWarning)
    return False


def add_target(identity: str, description: str) -> None:
    """List this identity in the note, beside those that the folder was compiled for earlier."""
    targets = _targets() | {_digest(identity): description}
    note_path().write_text(json.dumps(FORMAT | {"targets": targets}, indent=1) + "\n")


def _targets() -> dict[str, str]:
    """A line of text for the digest of each identity. A note that cannot be read has none."""
    with contextlib.suppress(OSError, *MALFORMED), note_path().open("rb") as file:
        note = json.loads(file.read(MAX_BYTES))
        if FORMAT.items() <= note.items():
            return {digest: str(text) for digest, text in note["targets"].items()}
    return {}


def _digest(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()
