"""A disk cache for large arrays, such as a model's packed weights. An entry is named after the hash of its contents."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from primlib.runtime.diskcache import DiskCache
from primlib.runtime.threads import meanwhile

CHUNK = 4 * 2**20  # bytes that one thread reads and hashes at a time
THREADS = 4


class ArrayCache(DiskCache):
    """Its entries are the bytes of some arrays, end to end. They are read straight into the reader's own arrays."""

    def store_arrays(self, arrays: Sequence[np.ndarray]) -> str | None:
        """Add arrays of bytes, and return their key. It is None if they would take half of the cache or of the disk."""
        nbytes = sum(array.size for array in arrays)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            room = min(self.limit, shutil.disk_usage(self.folder).free)
        except OSError:
            return None
        if nbytes > room // 2 or not os.access(self.folder, os.W_OK):
            return None
        key = hash_of(arrays)
        return key if self._write(self._path(key), [array.data for array in arrays]) else None

    def load_into(self, key: str, arrays: Sequence[np.ndarray]) -> bool:
        """Fill arrays of bytes that are as long as those stored. The result is False if the entry is not sound."""
        path = self._path(key)
        chunks = list(_chunks(arrays))
        starts = itertools.accumulate(map(len, chunks), initial=0)

        def fill(chunk: memoryview, start: int) -> memoryview:
            with path.open("rb") as file:
                file.seek(start)
                if file.readinto(chunk) != len(chunk):
                    raise OSError(f"{path} is truncated")
            return chunk

        try:
            is_sound = _hash_in_threads(fill, chunks, starts) == key
        except OSError:
            return False
        with contextlib.suppress(OSError):
            os.utime(path)
        return is_sound


def hash_of(arrays: Iterable[np.ndarray]) -> str:
    """A hash of arrays of bytes."""
    return _hash_in_threads(lambda chunk: chunk, _chunks(arrays))


def read_with_hash(path: Path) -> tuple[list[bytes], str]:
    """The bytes of a regular file, in chunks, and a hash of them."""
    starts = range(0, path.stat().st_size, CHUNK)
    chunks = [b""] * len(starts)

    def read(start: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            chunks[start // CHUNK] = file.read(CHUNK)
        return chunks[start // CHUNK]

    return chunks, _hash_in_threads(read, starts)


def _chunks(arrays: Iterable[np.ndarray]) -> Iterator[memoryview]:
    for array in arrays:
        for start in range(0, array.size, CHUNK):
            yield array[start : start + CHUNK].data


def _hash_in_threads(get_chunk: Callable[..., bytes | memoryview], *arguments: Iterable[Any]) -> str:
    """The hash of the chunks that `map(get_chunk, *arguments)` gives. Several threads get and hash them."""
    calls = list(zip(*arguments))
    digests = [b""] * len(calls)

    def hash_share(first: int) -> None:
        for number in range(first, len(calls), THREADS):
            digests[number] = hashlib.sha256(get_chunk(*calls[number])).digest()

    with contextlib.ExitStack() as stack:
        shares = [stack.enter_context(meanwhile(functools.partial(hash_share, first))) for first in range(1, THREADS)]
        hash_share(0)
    for share in shares:
        share.result()
    return hashlib.sha256(b"".join(digests)).hexdigest()
