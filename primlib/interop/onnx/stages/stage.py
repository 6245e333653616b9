"""A stage: the program for some of a block's nodes, and the sizes that it serves."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from primlib.dims import Dim, Size, dims_of, evaluate
from primlib.graph import Program, Value
from primlib.interop.onnx.assumptions import NarrowedDim
from primlib.interop.onnx.header import converted
from primlib.interop.onnx.inputs import check_indices
from primlib.interop.onnx.stages.cutting import StageTranslation
from primlib.interop.onnx.stages.held import Held, Item, Known
from primlib.layout import MemoryDesc
from primlib.runtime.memory import Memory
from primlib.runtime.stream import Stream

Items = dict[str, Item]


class _StageResult(NamedTuple):
    """A tensor that later stages need."""

    port: str  # the input or the output of the stage's graph that has its values
    dims: tuple[Size, ...]
    dtype: np.dtype


class CompiledStage:
    """Serves the live tensors that have the dims and types of those in `entry`, at sizes that meet its assumptions."""

    def __init__(
        self, entry: Items, sizes: Mapping[str, int], translate: Callable[[Items, dict[str, int]], StageTranslation],
        compile: Callable[[StageTranslation, list[str]], Program],
    ) -> None:  # fmt: skip
        self._parts: dict[str, Size] = {}  # for a Dim that is a multiple of some number, a Dim for the quotient
        self._zeros: list[Size] = []  # differences that must be 0
        self._constants = [item for item in entry.values() if isinstance(item, Known)]  # see `Known.key`
        translation, notes = self._translate_narrowing(entry, sizes, translate)
        self._conditions = tuple(translation.assumptions.conditions)
        self.program = compile(translation, notes) if translation.graph.outputs else None
        self.reads = translation.reads
        self.steps = translation.steps
        self.rest = translation.rest
        self._index_limits = translation.index_limits
        self._known: dict[str, Known] = {}
        self._passed_on: dict[str, _StageResult] = {}  # those that are inputs
        self._computed: dict[str, _StageResult] = {}
        for name, (tensor, dtype) in translation.results.items():
            if not isinstance(tensor, Value):
                given = entry.get(name)
                is_unchanged = isinstance(given, Known) and given.array is tensor
                self._known[name] = given if is_unchanged else Known(tensor, dtype)  # type: ignore[assignment]
            elif tensor in translation.input_names:
                self._passed_on[name] = _StageResult(translation.input_names[tensor], tensor.dims, dtype)
            else:
                self._computed[name] = _StageResult(translation.output_names[tensor], tensor.dims, dtype)
        self._memories: dict[tuple[str, str], Memory] = {}  # of the last run that could keep them

    def _translate_narrowing(
        self, entry: Items, sizes: Mapping[str, int], translate: Callable[[Items, dict[str, int]], StageTranslation]
    ) -> tuple[StageTranslation, list[str]]:
        """Translate, and start again whenever a Dim must be narrowed. See assumptions.py."""
        tensors = {name: item for name, item in entry.items() if isinstance(item, (Known, Held))}
        used = {dim.name for tensor in tensors.values() for dim in dims_of(*tensor.sizes)}
        example = {name: size for name, size in sizes.items() if name in used}
        notes: list[str] = []
        while True:
            try:
                return translate({**entry, **tensors}, example), notes
            except NarrowedDim as narrowed:
                notes.append(str(narrowed))
                dim, size = narrowed.dim, narrowed.size
            if isinstance(size, Dim) and size.name == dim.name:  # an outer block goes on using the Dim as it was
                part = Dim(f"{dim}_over_{size.multiple_of}")
                self._parts[part.name] = dim // size.multiple_of
                example[part.name] = example[dim.name] // size.multiple_of
                size = part * size.multiple_of
            self._zeros.append(dim - size)
            tensors = {name: tensor.substituted({dim.name: size}) for name, tensor in tensors.items()}

    def serves(self, sizes: dict[str, int]) -> bool:
        """Whether the stage is right at these sizes. The sizes of its own Dims are added to them."""
        for name, formula in self._parts.items():
            sizes[name] = evaluate(formula, sizes)
        if any(evaluate(difference, sizes) for difference in self._zeros):
            return False
        return all(evaluate(condition, sizes) >= 0 for condition in self._conditions)

    def run(self, stream: Stream, items: Items, sizes: Mapping[str, int], keeps_memories: bool) -> dict[str, Memory]:
        """Add the stage's results to `items`, and return the inputs of its program.

        With `keeps_memories`, the results lie where those of the last run did, so the launches need no new arguments.
        """
        memories = self._memories if keeps_memories else {}

        def memory_for(kind: str, name: str, value: Value) -> Memory:
            dims = tuple(evaluate(size, sizes) for size in value.desc.dims)
            if (kind, name) not in memories or memories[kind, name].desc.dims != dims:
                memories[kind, name] = Memory(MemoryDesc(dims, value.dtype), stream.engine)
            return memories[kind, name]

        for name, start, size in self._index_limits:
            indices = items[name]
            if isinstance(indices, Held) and indices.array is not None:
                check_indices(name, indices.array, evaluate(start, sizes), evaluate(size, sizes))
        inputs, outputs = {}, {}
        if self.program is not None:
            for name, value in self.program.inputs.items():
                given = items.get(name)
                if isinstance(given, Held):
                    inputs[name] = given.memory or given.upload(memory_for("input", name, value))
                else:  # it only tells the size of a Dim
                    inputs[name] = memory_for("input", name, value)
            outputs = {name: memory_for("output", name, value) for name, value in self.program.outputs.items()}
            self.program._enqueue(stream, inputs, outputs, may_wait=keeps_memories)

        results: Items = dict(self._known)
        for name, (output, dims, dtype) in self._computed.items():
            results[name] = Held(dims, tuple(evaluate(size, sizes) for size in dims), dtype, outputs[output])
        for name, (source, dims, dtype) in self._passed_on.items():
            given = items[source]
            assert isinstance(given, Held)
            array = None if given.array is None else converted(given.array, dtype)
            results[name] = replace(given, dims=dims, dtype=dtype, array=array)
        items.update(results)
        return inputs
