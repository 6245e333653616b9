"""From the inputs of a model that runs in stages to its outputs."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from primlib.dims import Dim
from primlib.errors import InvalidArgument
from primlib.graph import Program, Weights
from primlib.interop.onnx.reading import opset_of
from primlib.interop.onnx.stages import bits, control_flow, sequences  # noqa: F401  (they enter their steps)
from primlib.interop.onnx.stages.block import GraphBlock
from primlib.interop.onnx.stages.held import Held, Item, Known, as_held
from primlib.interop.onnx.stages.run import CompiledStages, ModelRun
from primlib.interop.onnx.stages.stage import Items
from primlib.interop.onnx.variants import InputDims
from primlib.runtime.memory import Memory
from primlib.runtime.threads import unlock_in_forks


class StagedModel:
    """Runs a checked ModelProto, whose initializers are given as arrays, on the named `inputs`. Threads take turns."""

    def __init__(
        self, model: Any, initializers: Mapping[str, np.ndarray], inputs: Collection[str], weights: Weights,
        typical: Mapping[str, int],
    ) -> None:  # fmt: skip
        self._block = GraphBlock(model.graph, initializers, inputs)
        defaulted = [name for name in inputs if name in initializers]
        self._defaults: Items = {name: Known(initializers[name], initializers[name].dtype) for name in defaulted}
        self._stages = CompiledStages(opset_of(model), weights, typical)
        self._lock = threading.Lock()
        unlock_in_forks(self)

    def run(
        self, inputs: Mapping[str, Any], dims: InputDims, memories: Mapping[str, Memory], kept: Collection[str]
    ) -> dict[str, Any]:
        """The outputs, of which those in `kept` stay on the device.

        Each input is an array, a list of arrays or None. `dims` has the formulas of the arrays' dims. An array only
        stands in for an input that is among the `memories`.
        """
        with self._lock:
            model_run = ModelRun(self._stages, {}, keeps_memories=not kept)
            results = model_run.block(self._block, self._items(model_run, inputs, dims, memories))
            named = zip(self._block.outputs, results)
            return {name: self._output(model_run, item, name in kept) for name, item in named}

    def programs(self, inputs: Mapping[str, Any], dims: InputDims, memories: Mapping[str, Memory]) -> list[Program]:
        """Run the model, and return the programs that ran. Each has its inputs set as they last were."""
        with self._lock:
            programs: dict[Program, dict[str, Memory]] = {}
            model_run = ModelRun(self._stages, {}, keeps_memories=False, programs=programs)
            model_run.block(self._block, self._items(model_run, inputs, dims, memories))
            for program, given in programs.items():
                for name, value in program.inputs.items():
                    array = given[name].to_numpy()
                    program.set(name, array if value.dims else array.reshape(()))
            return list(programs)

    def _items(
        self, model_run: ModelRun, inputs: Mapping[str, Any], dims: InputDims, memories: Mapping[str, Memory]
    ) -> Items:
        items = dict(self._defaults)
        for name, given in inputs.items():
            if name in dims:
                tensor = Held(dims[name], given.shape, given.dtype, array=given)
                model_run.sizes.update((x.name, size) for x, size in zip(dims[name], given.shape) if isinstance(x, Dim))
                if name in memories:
                    tensor.memory, tensor.array = memories[name], None
                    if tensor.memory.desc != tensor.desc:
                        raise InvalidArgument(f"input {name!r} is {tensor.memory.desc}; the model needs {tensor.desc}")
                items[name] = tensor
            elif isinstance(given, list):
                items[name] = [Held.of_array(array) for array in given]
            else:
                items[name] = (
                    None if given is None else model_run.with_own_dims(self._block, name, Held.of_array(given))
                )
        return items

    def _output(self, model_run: ModelRun, item: Item, is_kept: bool) -> Any:
        if item is None:
            return None
        if isinstance(item, list):
            return [self._output(model_run, tensor, is_kept) for tensor in item]
        tensor = as_held(item, model_run.sizes)
        if is_kept:
            return self._stages.mover.memory_of(tensor)
        return tensor.read() if tensor.array is None else tensor.array.copy()
