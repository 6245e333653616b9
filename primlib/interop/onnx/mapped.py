"""Weights that stay in their external files, so that the host need not hold a copy besides the device's."""

from __future__ import annotations

import math
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument


class _MappedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb", buffering=0)  # held, so that the file may be deleted or replaced by another
        self._stamp = self._present_stamp()
        self.bytes = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def _present_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    @property
    def has_changed(self) -> bool:
        return self._present_stamp() != self._stamp

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()


class MappedWeights:
    """The external files of one model, mapped into memory. The system reads a page when it is first used."""

    def __init__(self) -> None:
        self._files: dict[Path, _MappedFile] = {}

    def array(self, path: Path, tensor: Any, dtype: np.dtype) -> np.ndarray:
        """The values of a TensorProto that lies in this file."""
        if path not in self._files:
            self._files[path] = _MappedFile(path)
        data = self._files[path].bytes
        entries = {entry.key: entry.value for entry in tensor.external_data}
        offset, count = int(entries.get("offset") or 0), math.prod(tensor.dims)
        length = int(entries.get("length") or len(data) - offset)
        if length != count * dtype.itemsize or not 0 <= offset <= len(data) - length:
            place = f"{length} bytes from byte {offset} of {path.name}, which has {len(data)}"
            raise InvalidArgument(f"{tensor.name!r} lies in {place}; it needs {count * dtype.itemsize} inside the file")
        return np.frombuffer(data, dtype, count, offset).reshape(tensor.dims)

    def release(self) -> None:
        """Give back the pages that have been read, where the system allows that."""
        for file in self._files.values():
            if hasattr(mmap, "MADV_DONTNEED"):
                file.bytes.madvise(mmap.MADV_DONTNEED)

    def check_unchanged(self) -> None:
        for file in self._files.values():
            if file.has_changed:
                raise InvalidArgument(f"{file.path} has been written to since the model was loaded; load it again")
