"""A disk cache for large arrays, such as a model's packed weights. An entry is named after the hash of its contents."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BufferedReader

import numpy as np

from primlib.runtime.diskcache import DiskCache

CHUNK = 4 * 2**20  # bytes that one thread hashes at a time
HASHING_THREADS = 4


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
        try:
            with path.open("rb") as file:
                is_sound = _hash_chunks(_filled(file, _chunks(arrays))) == key
        except OSError:
            return False
        with contextlib.suppress(OSError):
            os.utime(path)
        return is_sound


def hash_of(arrays: Iterable[np.ndarray]) -> str:
    """A hash of arrays of bytes, which several threads compute."""
    return _hash_chunks(_chunks(arrays))


def _chunks(arrays: Iterable[np.ndarray]) -> Iterator[memoryview]:
    for array in arrays:
        for start in range(0, array.size, CHUNK):
            yield array[start : start + CHUNK].data


def _filled(file: BufferedReader, chunks: Iterable[memoryview]) -> Iterator[memoryview]:
    for chunk in chunks:
        if file.readinto(chunk) != len(chunk):
            raise OSError("the entry is truncated")
        yield chunk


def _hash_chunks(chunks: Iterable[memoryview]) -> str:
    with ThreadPoolExecutor(HASHING_THREADS) as pool:
        digests = pool.map(lambda chunk: hashlib.sha256(chunk).digest(), chunks)
        return hashlib.sha256(b"".join(digests)).hexdigest()
