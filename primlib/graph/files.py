"""safetensors files that carry a format, a version and a JSON description. Programs and checkpoints are both."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from primlib.errors import Error, InvalidArgument

FilePath = str | os.PathLike[str]


def write(path: FilePath, kind: str, version: int, description: Any, tensors: Mapping[str, np.ndarray]) -> None:
    """Write a file of this kind. Whatever happens, `path` holds either its old contents or all of the new ones."""
    metadata = {"format": f"primlib {kind}", "version": str(version), "description": json.dumps(description)}
    data = safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in tensors.items()}, metadata)
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InvalidArgument(f"path is {path}; it must be new, or a regular file")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(OSError):  # there may be no old file, or no modes
                shutil.copymode(target, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def reading(path: FilePath, kind: str, version: int) -> Iterator[tuple[Any, dict[str, np.ndarray]]]:
    """Yield the description and the tensors of a file of this kind, and of at most this version.

    Whatever the block finds wrong with them is reported as the file's fault.
    """
    Path(path).open("rb").close()  # a missing file gets Python's own error
    try:
        with safetensors.safe_open(os.fspath(path), "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != f"primlib {kind}":
                raise InvalidArgument(f"its format is {metadata.get('format')!r}")
            if not 1 <= int(metadata["version"]) <= version:
                raise InvalidArgument(f"its version is {metadata['version']}; this release reads 1 to {version}")
            description = json.loads(metadata["description"])
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
        yield description, tensors
    except (Error, safetensors.SafetensorError) as error:
        raise InvalidArgument(f"{path} cannot be loaded as a primlib {kind}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InvalidArgument(f"{path} cannot be loaded as a primlib {kind}: it is malformed ({error!r})") from None
