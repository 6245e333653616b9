"""Running a model on inputs that are on the device already, and leaving some of its outputs there."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from primlib.graph import Program
from primlib.interop.onnx.header import Port
from primlib.layout import MemoryDesc
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream


def stand_in(memory: Memory, port: Port) -> np.ndarray:
    """An array with the shape that the memory has as this input. It takes no room, and its values mean nothing."""
    is_scalar = not port.dims and memory.desc.dims == (1,)
    return np.broadcast_to(np.zeros((), port.dtype), () if is_scalar else memory.desc.dims)


def run_on_memories(
    program: Program, stream: Stream, inputs: Mapping[str, Any], kept: Collection[str]
) -> dict[str, Any]:
    """Run the program on arrays and memories. The outputs in `kept` are memories, and the others arrays."""
    memories = dict(inputs)
    for name, given in inputs.items():
        if not isinstance(given, Memory):
            array = np.atleast_1d(given)
            memories[name] = Memory.from_numpy(
                array, stream.engine, MemoryDesc(array.shape, program.inputs[name].dtype)
            )
    results: dict[str, Any] = program.enqueue(stream, memories)
    for name, value in program.outputs.items():
        if name not in kept:
            array = results[name].to_numpy()
            results[name] = array if value.dims else array.reshape(())
    return results
