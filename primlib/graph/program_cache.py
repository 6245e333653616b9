"""The cache of programs: whole schedules on disk, with their packed weights.

A program that is restored from it is not built, optimized or lowered, and its weights are only read. Its graph is made
only if it is needed after all. The caller's key must cover all that the graph came from.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

import primlib
from primlib import codec
from primlib.errors import InvalidArgument
from primlib.graph.ir import Graph, OwnedGraph, Value
from primlib.graph.program import Program
from primlib.graph.runtime.storage import MAX_BUFFER, side_by_side
from primlib.graph.runtime.stored import RestoredSchedule, decode_schedule, encode_schedule
from primlib.graph.runtime.weights import PrivateWeights, Weights
from primlib.graph.views import SliceView
from primlib.planning import tuning
from primlib.runtime import settings
from primlib.runtime.arraycache import ArrayCache
from primlib.runtime.diskcache import MALFORMED, DiskCache
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.threads import meanwhile

FORMAT = "schedules-v1"  # an entry is JSON
WEIGHTS_FORMAT = "weights-v1"  # an entry is the bytes of a program's constants
LIMIT = 64 * 2**20  # bytes of schedules on disk
WEIGHTS_LIMIT = 2 * 2**30


class ProgramCache:
    """The programs of one engine. `identity` is all that they depend on besides their graphs."""

    def __init__(self, engine: Engine, identity: str) -> None:
        self._engine = engine
        self._identity = identity
        self._entries = DiskCache(FORMAT, LIMIT)
        self._weights = ArrayCache(WEIGHTS_FORMAT, WEIGHTS_LIMIT)

    @staticmethod
    def of(engine: Engine) -> ProgramCache | None:
        """The engine's cache as things stand now, or None if its programs must not be cached."""
        plan_cache = engine.backend.plan_cache
        identity = None if plan_cache is None else plan_cache.identity_of_all_plans()
        if identity is None or settings.is_verbose("dispatch"):
            return None
        return ProgramCache(engine, f"{identity} {engine.winograd} {tuning.digest(engine.backend.device)}")

    def read(self, key: str) -> Any:
        """The JSON data under a key, or None."""
        payload = self._entries.load(f"{self._identity} {key}")
        try:
            return None if payload is None else json.loads(payload)
        except MALFORMED:
            return None

    def write(self, key: str, data: Any) -> None:
        self._entries.store(f"{self._identity} {key}", json.dumps(data).encode())

    def store(self, program: Program, weights: Weights | None) -> dict[str, Any] | None:
        """Store the weights, and return the rest of the program as JSON data. It is None if the program cannot be."""
        runner = program._runner
        if runner.state or runner.outputs.keys() != program.outputs.keys():  # it has a state, or guards
            return None
        prepared = runner.prepared
        constants = prepared.constants
        distinct = list({id(memory): memory for memory in constants.values()}.values())
        numbers = {id(memory): number for number, memory in enumerate(distinct)}
        try:
            data = {
                "schedule": encode_schedule(prepared.schedule, prepared.planned),
                "inputs": _encode_ports(program.inputs),
                "outputs": _encode_ports(program.outputs),
                "typical": dict(runner.typical),
                "notes": program.notes,
                "constants": {name: numbers[id(memory)] for name, memory in constants.items()},
                "descs": codec.encode([memory.desc for memory in distinct]),
                "digests": weights.digests(distinct) if weights else [],
            }
        except InvalidArgument:  # an op of the user's own
            return None
        key = self._weights.store_arrays([_bytes_of(memory) for memory in distinct])
        return None if key is None else data | {"weights": key}

    def restore(self, data: Mapping[str, Any], weights: Weights | None, make_graph: Callable[[], Graph]) -> Program:
        """The program that `store` gave this data for. It raises one of MALFORMED if that is not possible."""
        engine = self._engine
        namespaces = primlib, SimpleNamespace(SliceView=SliceView), engine.backend.plan_cache.packings
        descs = codec.decode(data["descs"], *namespaces)
        memories = side_by_side(descs, engine, engine.max_allocation or MAX_BUFFER)
        with meanwhile(functools.partial(self._fill, memories, data["weights"])) as filled:
            schedule, planned = decode_schedule(data["schedule"], engine, namespaces)
        filled.result()
        if weights is not None:
            weights.adopt(data["digests"], memories)
        constants = {name: memories[number] for name, number in data["constants"].items()}

        ports = OwnedGraph()
        for name, dims, dtype in codec.decode(data["inputs"]):
            ports.input(name, dims, dtype)
        for name, dims, dtype in codec.decode(data["outputs"]):
            ports.output(name, Value(ports, dims, dtype))
        restored = RestoredSchedule(schedule, constants, planned, make_graph)
        program = Program._restored(ports, weights or PrivateWeights(engine), data["typical"], restored)
        program.notes += data["notes"]
        return program

    def _fill(self, memories: Sequence[Memory], key: str) -> None:
        """Read the weights into the memories: in place on a CPU, and else by way of the host."""
        arrays = []
        for memory in memories:
            is_on_host = memory.buffer.host is not None
            arrays.append(_bytes_of(memory) if is_on_host else np.empty(memory.desc.nbytes, np.uint8))
        if not self._weights.load_into(key, arrays):
            raise LookupError(f"the weights {key} are missing or damaged")
        for memory, array in zip(memories, arrays):
            if memory.buffer.host is None:
                memory.buffer.write(memory.offset, array)


def _encode_ports(values: Mapping[str, Value]) -> Any:
    return codec.encode([[name, value.dims, value.dtype] for name, value in values.items()])


def _bytes_of(memory: Memory) -> np.ndarray:
    """A view of the memory's bytes if the host can reach them, and else a copy."""
    buffer, offset, nbytes = memory.buffer, memory.offset, memory.desc.nbytes
    return buffer.read(offset, nbytes) if buffer.host is None else buffer.host[offset : offset + nbytes]
