"""A folder of checksummed entries. Whatever goes wrong with it is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from primlib.runtime import settings

LIMIT = 512 * 2**20  # bytes in a folder
SMALLEST = 32 * 2**10  # bytes that an entry counts for at least, which bounds their number
# What decoding raises for a payload that has the right checksum but not the right form.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class DiskCache:
    """An entry is the SHA-256 of its name and payload, then the payload. The folder's `name` carries its version."""

    def __init__(self, name: str, limit: int = LIMIT, smallest: int | None = None) -> None:
        self.folder = settings.cache_folder() / name
        self.limit = limit
        self._smallest = smallest or SMALLEST
        self._unchecked = limit  # bytes stored since the folder was last measured

    def has(self, key: str) -> bool:
        """Whether there is an entry. It may still be damaged."""
        return os.path.exists(self._path(key))

    def load(self, key: str) -> bytes | None:
        """The payload that was stored under `key`, or None if it is missing or damaged."""
        path = self._path(key)
        try:
            if path.stat().st_size > self.limit:  # no entry is so large, and reading it could fill the memory
                return None
            entry = path.read_bytes()
        except OSError:
            return None
        checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, payload):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # pruning goes by this time
        return payload

    def store(self, key: str, payload: bytes) -> None:
        path = self._path(key)
        self._write(path, [_checksum(path, payload) + payload])

    def _write(self, path: Path, parts: Sequence[bytes | memoryview]) -> bool:
        """Add a file. It is written under another name and then renamed, so that a reader never sees half of it."""
        partial = self.folder / f"{os.urandom(16).hex()}.partial"
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.writelines(parts)
            partial.replace(path)
        except OSError:
            with contextlib.suppress(OSError):
                partial.unlink()
            return False
        self._unchecked += max(self._smallest, sum(map(len, parts)))
        if self._unchecked > self.limit // 16:
            self._unchecked = 0
            self._prune()
        return True

    def _path(self, key: str) -> Path:
        return self.folder / hashlib.sha256(key.encode()).hexdigest()

    def _prune(self) -> None:
        """Remove the least recently used files past the limit. Other processes may be doing the same."""
        files = []
        with contextlib.suppress(OSError), os.scandir(self.folder) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    status = entry.stat()
                    files.append((status.st_mtime_ns, max(self._smallest, status.st_size), entry.path))
        total = 0
        for _, size, path in sorted(files, reverse=True):
            total += size
            if total > self.limit:
                with contextlib.suppress(OSError):
                    os.unlink(path)


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()
