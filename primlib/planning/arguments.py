"""The checks on the memories that a primitive is executed with."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, check_float, check_int, check_type
from primlib.layout import MemoryDesc
from primlib.noise import check_probability
from primlib.planning.dispatch import PrimitiveDesc
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.scratch import ALIGNMENT, SCRATCHPAD
from primlib.runtime.stream import Stream

Memories = Mapping[str, Memory]  # by argument name


class ArgumentChecker:
    """Knows what one primitive takes. Every execution pays for the checks, so correct arguments take few calls."""

    def __init__(self, pd: PrimitiveDesc) -> None:
        self.descs = dict(pd.descs)
        self._engine = pd.engine
        self._scratchpad_size = pd.scratchpad_size
        self._outputs = [(output.name, output.in_place) for output in pd.op.outputs]
        self._outputs += [(name, None) for name in pd.attr.outputs]
        given_values = [name for name in pd.attr.quants if name not in pd.attr.outputs]
        self.single_values = [name for name in given_values if set(self.descs[name].dims) == {1}]
        self.single_values += pd.attr.noise_inputs
        self._last_numbers: dict[str, tuple[str, Memory]] = {}  # for each of those, a number's text and its memory

    def with_numbers_as_memories(self, arguments: Mapping[str, Any]) -> dict[str, Memory]:
        """The arguments, with a memory in place of each single number, and of each pair (seed, offset)."""
        memories = dict(arguments)
        for name in self.single_values:
            if isinstance(arguments.get(name), (tuple, list) if name.endswith("_state") else numbers.Real):
                memories[name] = self._memory_of(name, arguments[name])
        return memories

    def _memory_of(self, name: str, number: Any) -> Memory:
        """A new number gets a new memory, since an earlier execution may still be reading the last one."""
        last = self._last_numbers.get(name)
        if last is not None and last[0] == repr(number):
            return last[1]
        desc = self.descs[name]
        memory = Memory.from_numpy(host_values(name, number, desc), self._engine, desc)
        self._last_numbers[name] = repr(number), memory
        return memory

    def check_stream(self, stream: Stream) -> None:
        if not isinstance(stream, Stream) or stream.engine.backend is not self._engine.backend:
            self._check_engine("stream", check_type("stream", stream, Stream).engine)

    def check_names(self, memories: Memories) -> None:
        missing = [f"{name} is missing" for name in self.descs if name not in memories]
        unexpected = [f"{name} is unexpected" for name in memories if name not in self.descs]
        if missing or unexpected:
            raise InvalidArgument(f"{', '.join(missing + unexpected)}; this primitive takes {', '.join(self.descs)}")

    def check_memories(self, memories: Memories, scratchpad: Memory | None) -> None:
        backend = self._engine.backend
        if memories.keys() != self.descs.keys():
            self.check_names(memories)
        for name, desc in self.descs.items():
            memory = memories[name]
            if not isinstance(memory, Memory) or memory.engine.backend is not backend:
                self._check_engine(name, check_type(name, memory, Memory).engine)
            given = memory.desc
            if given is not desc and given.placement != desc.placement:
                raise InvalidArgument(f"{name} is {given}; the primitive needs {desc}, as in pd.descs[{name!r}]")
        for name, in_place in self._outputs:
            _check_output(name, memories[name], memories, in_place)
        if scratchpad is not None:
            self._check_scratchpad(scratchpad, memories)

    def is_in_place(self, memories: Memories) -> bool:
        """Whether an output was given the memory of its input."""
        pairs = [(name, source) for name, source in self._outputs if source and source in memories]
        return any(memories[name].address == memories[source].address for name, source in pairs)

    def _check_engine(self, name: str, engine: Engine) -> None:
        if engine != self._engine:
            raise InvalidArgument(f"{name} is on {engine}; it must be on the primitive's {self._engine}")

    def _check_scratchpad(self, scratchpad: Memory, memories: Memories) -> None:
        self._check_engine(SCRATCHPAD, check_type(SCRATCHPAD, scratchpad, Memory).engine)
        if scratchpad.desc.nbytes < self._scratchpad_size or not scratchpad.desc.is_dense:
            raise InvalidArgument(f"scratchpad is {scratchpad.desc}; it needs {self._scratchpad_size} dense bytes")
        excess = scratchpad.address % ALIGNMENT
        if self._scratchpad_size and excess:
            raise InvalidArgument(
                f"scratchpad starts {excess} bytes past a multiple of {ALIGNMENT}; it must start on one"
            )
        _check_output(SCRATCHPAD, scratchpad, memories, None)


def host_values(name: str, given: Any, desc: MemoryDesc) -> np.ndarray:
    """The checked array for a number, or for the seed and the offset of a state. Those may be signed or unsigned."""
    if name.endswith("_state"):
        if len(given) != 2:
            raise InvalidArgument(f"{name} is {given!r}; it must be a seed and an offset")
        words = [check_int(f"a number in {name}", number, -(2**63), 2**64 - 1) % 2**64 for number in given]
        return np.array(words, np.uint64).view(np.int64)
    dtype = DTYPES[desc.dtype]
    if name == "dropout_probability":
        check_probability(name, given)
    elif dtype.is_float:
        check_float(name, given)
    else:
        check_int(name, given, int(dtype.lowest), dtype.highest)
    return np.full(desc.dims, given, np.float64 if dtype.is_float else np.int64)


def _check_output(name: str, output: Memory, memories: Memories, in_place: str | None) -> None:
    """An output must be writable. It may share memory only with the input `in_place`, and then all of it."""
    if not output.buffer.writable:
        raise InvalidArgument(f"{name} shares a read-only array; an output must be writable")
    start, end = output.address, output.end_address
    for other_name, other in memories.items():
        if other.address < end and start < other.end_address and other_name != name:
            is_allowed = other_name == in_place and other.address == start and other.desc == output.desc
            if not is_allowed and output.overlaps(other):  # an empty memory overlaps nothing
                rule = f"only be exactly {in_place}" if in_place else "not share memory with another argument"
                raise InvalidArgument(f"{name} overlaps {other_name}; it may {rule}")
