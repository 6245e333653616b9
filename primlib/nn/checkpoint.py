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
    tensors = {name: memory.to_numpy() for name, memory in memories.items()}
    files.write(path, "checkpoint", VERSION, description, tensors)


@contextlib.contextmanager
def loading(path: files.FilePath, memories: Mapping[str, Memory], with_optimizer: bool) -> Iterator[dict[str, Any]]:
    """Yield a checkpoint's description for the block to check, and then fill the memories from it.

    Nothing changes unless the block and the tensors pass their checks. Without `with_optimizer`, the checkpoint may
    hold an optimizer's tensors besides.
    """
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
