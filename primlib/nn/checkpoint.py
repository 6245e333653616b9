"""Checkpoints: named tensors and a little JSON, in a safetensors file."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from primlib.errors import InvalidArgument
from primlib.graph import files
from primlib.runtime.memory import Memory

VERSION = 1
OPTIMIZER = "optimizer/"  # starts the names of an optimizer's tensors


def save(path: files.FilePath, memories: Mapping[str, Memory], description: dict[str, Any]) -> None:
    files.write(path, "checkpoint", VERSION, description, {name: held.to_numpy() for name, held in memories.items()})


@contextlib.contextmanager
def loading(path: files.FilePath, memories: Mapping[str, Memory], with_optimizer: bool) -> Iterator[dict[str, Any]]:
    """Yields the description. The memories change only after the tensors, and the block, have passed their checks."""
    with files.reading(path, "checkpoint", VERSION) as (description, tensors):
        yield description
        for name in tensors.keys() - memories.keys():
            if with_optimizer or not name.startswith(OPTIMIZER):
                raise InvalidArgument(f"it holds {name!r}, which this model does not have")
        for name, memory in memories.items():
            if name not in tensors:
                raise InvalidArgument(f"it lacks {name!r}")
            if (tensors[name].shape, tensors[name].dtype) != (memory.desc.dims, "float32"):
                found = f"{tensors[name].dtype} of {tensors[name].shape}"
                raise InvalidArgument(f"its {name!r} is {found}; this model needs float32 of {memory.desc.dims}")
    for name, memory in memories.items():
        memory.write(tensors[name])
