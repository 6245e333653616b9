"""A loaded ONNX model."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from primlib.dims import Dim, evaluate
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented, check_int, check_type
from primlib.graph import Program, Weights
from primlib.graph.ir import MAX_DIMS, check_name
from primlib.interop.onnx.header import CollectionPort, Port, converted
from primlib.interop.onnx.inputs import check_bounds, check_indices, checked_array, checked_collection
from primlib.interop.onnx.on_device import KeptCache, MixedRuns, as_memory, stand_in
from primlib.interop.onnx.size_arrays import array_at
from primlib.interop.onnx.source import ModelSource
from primlib.interop.onnx.variants import (
    InputDims,
    Variant,
    compile_variant,
    dim_name,
    general_dims,
    translate_narrowing,
)
from primlib.runtime.arrays import as_array
from primlib.runtime.engine import Engine
from primlib.runtime.memory import Memory
from primlib.runtime.threads import unlock_in_forks

if TYPE_CHECKING:  # a warm start does not import it
    from primlib.interop.onnx.stages.model import StagedModel

MAX_PROGRAMS = 8  # variants that stay compiled


def load(
    path: Any, engine: Engine | None = None, *, dims: Mapping[str, int | Dim] | None = None,
    typical: Mapping[str, int] | None = None, cache: int | None = None,
) -> Model:  # fmt: skip
    """Read a model from a file or a ModelProto. Everything in it that is unsupported is listed in one error.

    `dims` and `typical` go by the model's names for its dynamic dims. `dims` fixes one with an int, or bounds it with a
    `Dim`. `typical` gives the sizes for which implementations and layouts are chosen.

    With `cache`, a language model keeps that many tokens' keys and values on the device, and has no inputs or outputs
    for them.
    """
    return Model(path, engine, dims=dims, typical=typical, cache=cache)


class Model:
    """An ONNX model on an engine. One program serves all sizes of its dynamic dims, as far as its operators allow.

    If dims or control flow depend on what it computes, `runs_in_stages` is true, and a run goes through several.
    """

    def __init__(
        self, path: Any, engine: Engine | None = None, *, dims: Mapping[str, int | Dim] | None = None,
        typical: Mapping[str, int] | None = None, cache: int | None = None,
    ) -> None:  # fmt: skip
        self.engine = Engine() if engine is None else check_type("engine", engine, Engine)
        self._cache = None if cache is None else KeptCache(cache, self.engine)
        self._source = ModelSource(path, self.engine, self._cache)
        ports, outputs, self._shaping, optional_ports, self.runs_in_stages = self._source.header
        dims = _by_dynamic_dim("dims", dims, ports)
        self._bounded = {name: dim for name, dim in dims.items() if isinstance(dim, Dim)}
        fixed = {name: check_int(f"dims[{name!r}]", dims[name], 0) for name in dims.keys() - self._bounded.keys()}
        self._typical = {}  # by the names of the Dims
        for name, size in _by_dynamic_dim("typical", typical, ports).items():
            dim = self._bounded.get(name) or Dim(dim_name(name))
            self._typical[dim.name] = check_int(f"typical[{name!r}]", size, 1)
        self.inputs = MappingProxyType({name: port.with_sizes(fixed) for name, port in ports.items()})
        self.outputs = MappingProxyType(outputs)
        self.optional_inputs = MappingProxyType({name: port.with_sizes(fixed) for name, port in optional_ports.items()})
        self._ports = {**self.inputs, **self.optional_inputs}
        for name, port in self.inputs.items():
            if len(port.dims) > MAX_DIMS:
                raise Unimplemented(f"{name!r} has {len(port.dims)} dims; the limit is {MAX_DIMS}")
        self._variants: list[Variant] = []  # the one that was used last comes first
        self._first_variant_serves_all = False  # whether to store it for later processes with any first input
        self._has_stored_variant = False
        self._lock = threading.Lock()
        unlock_in_forks(self)
        has_one_program = self._shaping.isdisjoint(self.inputs) and all(port.is_fixed for port in self.inputs.values())
        self._weights = None if has_one_program and not self.runs_in_stages else Weights(self.engine)
        self._staged: StagedModel | None = None

    def run(self, inputs: Mapping[str, ArrayLike | Memory], on_device: Collection[str] = ()) -> dict[str, Any]:
        """Run the model, and return every output in the model's own type.

        The outputs that `on_device` names are memories, which a later run takes as inputs without a copy.
        """
        if isinstance(on_device, str) or not isinstance(on_device, Collection):
            raise InvalidArgument(f"on_device is {on_device!r}; it must list names of outputs")
        kept = {check_name("output", name, self.outputs) for name in on_device}
        arrays = self._arrays(inputs)
        memories = {name: given for name, given in inputs.items() if isinstance(given, Memory)}
        if self._cache:
            self._cache.check_padding(arrays, memories)
        if self._takes_stages(arrays):
            return self._staged_model().run(arrays, self._dims_for_stages(arrays), memories, kept)
        variant, sizes = self._variant_for(arrays)
        program = variant.program
        for name, start, size in variant.index_limits:
            indices = memories[name].to_numpy() if name in memories else arrays[name]
            check_indices(name, indices, evaluate(start, sizes), evaluate(size, sizes))
        given = {
            name: memories.get(name) or converted(arrays[name], DTYPES[value.dtype].numpy)
            for name, value in program.inputs.items()
        }
        results: dict[str, Any] = dict(
            self._mixed_runs.run(program, sizes, given, kept) if memories or kept else program.run(given)
        )
        for name, array in variant.known_outputs.items():
            known = array_at(array, sizes).astype(self.outputs[name].dtype)
            results[name] = as_memory(known, self.engine) if name in kept else known
        return {
            name: results[name] if name in kept else converted(results[name], port.dtype)
            for name, port in self.outputs.items()
        }

    @functools.cached_property
    def _mixed_runs(self) -> MixedRuns:
        return MixedRuns(self.engine)

    def program(self, inputs: Mapping[str, ArrayLike | Memory]) -> Program:
        """The program that runs inputs of these shapes, for its listing and its profile."""
        if self.runs_in_stages:
            raise Unimplemented(
                "the model's dims or control flow depend on its data, so it has several; use programs()"
            )
        variant, _ = self._variant_for(self._arrays(inputs))
        return variant.program

    def programs(self, inputs: Mapping[str, ArrayLike | Memory]) -> list[Program]:
        """Run the model, and return the programs that ran, in order. Each can then be prepared and profiled."""
        arrays = self._arrays(inputs)
        memories = {name: given for name, given in inputs.items() if isinstance(given, Memory)}
        if self._takes_stages(arrays):
            return self._staged_model().programs(arrays, self._dims_for_stages(arrays), memories)
        for name, memory in memories.items():  # a program holds only the inputs that it was given as arrays
            arrays[name] = converted(memory.to_numpy(), arrays[name].dtype).reshape(arrays[name].shape)
        self.run(arrays)
        return [self.program(inputs)]

    def _takes_stages(self, arrays: Mapping[str, Any]) -> bool:
        """Whether the model needs stages, or these inputs hold other sizes than a program was compiled for."""
        if self.runs_in_stages or not self._shaping or self._cache:
            return self.runs_in_stages
        sizes = [name for name in self._shaping & arrays.keys() if arrays[name].dtype.kind in "iu"]
        compiled = [variant for variant in self._variants if variant.shaping.keys() >= set(sizes)]
        return bool(sizes and compiled) and not any(variant.has_values(arrays, sizes) for variant in compiled)

    def _staged_model(self) -> StagedModel:
        with self._lock:
            self._staged = self._staged or self._source.staged(self._weights or Weights(self.engine), self._typical)
            return self._staged

    def _dims_for_stages(self, arrays: Mapping[str, Any]) -> InputDims:
        ports = {name: self._ports[name] for name in arrays}
        declared = {name: port.dims for name, port in ports.items() if not isinstance(port, CollectionPort)}
        return general_dims(declared, self._bounded, arrays)

    def _variant_for(self, arrays: Mapping[str, np.ndarray]) -> tuple[Variant, dict[str, int]]:
        """A variant that serves these inputs, and the sizes of its Dims. One is compiled if there is none."""
        if self._cache:
            self._cache.weights.check_unchanged()
        with self._lock:
            for variant in self._variants:
                sizes = variant.sizes_for(arrays)
                if sizes is not None:
                    self._variants.remove(variant)
                    break
            else:
                variant = self._compile(arrays)
                sizes = variant.sizes_for(arrays)
                assert sizes is not None
            self._variants = [variant, *self._variants[: MAX_PROGRAMS - 1]]
        return variant, sizes

    def _compile(self, arrays: Mapping[str, np.ndarray]) -> Variant:
        shaping = {name: arrays[name].copy() for name in self._shaping & arrays.keys()}
        declared = {name: self._ports[name].dims for name in arrays if name not in shaping}
        dims = general_dims(declared, self._bounded, arrays)
        translate = functools.partial(self._source.translate, shaping)
        # Only the first variant is cached. A model that needs many would write its weights again for each.
        stored = None if self._variants or len(arrays) > len(self.inputs) else self._source.stored
        options = dims, self._typical
        variant = stored.variant(options, arrays, self._weights, translate) if stored else None
        if variant is not None:
            self._has_stored_variant = True
            return variant
        translation, notes = translate_narrowing(translate, dims, arrays)
        with contextlib.ExitStack() as stack:
            state = stack.enter_context(self._cache.state_for(translation.graph)) if self._cache else {}
            variant = compile_variant(translation, notes, self.engine, self._weights, self._typical, state)
        if stored:
            first_inputs = None if variant.is_general or self._first_variant_serves_all else arrays
            self._has_stored_variant = stored.keep_variant(options, first_inputs, self._weights, variant)
        return variant

    def _arrays(self, inputs: Mapping[str, ArrayLike | Memory]) -> dict[str, np.ndarray]:
        """The inputs, checked, in the model's order and types."""
        if not isinstance(inputs, Mapping) or not self.inputs.keys() <= inputs.keys() <= self._ports.keys():
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise InvalidArgument(f"the inputs given are {given}; the model needs a dict of {list(self.inputs)}")
        ports = {name: port for name, port in self._ports.items() if name in inputs}
        arrays = {}
        for name, port in ports.items():
            if isinstance(port, CollectionPort):
                arrays[name] = checked_collection(name, inputs[name], port)
            else:
                arrays[name] = checked_array(name, self._as_array(name, inputs[name]), port)
                check_bounds(name, arrays[name].shape, port, self._bounded)
        return arrays

    def _as_array(self, name: str, given: ArrayLike | Memory) -> np.ndarray:
        """An input as an array. A memory is read only if its values decide dims."""
        if not isinstance(given, Memory):
            return as_array(given)
        array = stand_in(given, self._ports[name])
        return given.to_numpy().reshape(array.shape) if name in self._shaping else array


def _by_dynamic_dim(argument: str, given: Any, ports: Mapping[str, Port]) -> Mapping[str, Any]:
    """Return an argument of `load`, after checking that its keys name dynamic dims of the inputs."""
    if not isinstance(given, Mapping | None):
        raise InvalidArgument(f"{argument} has type {type(given).__name__}; it must map the names of dims to sizes")
    names = {dim: None for port in ports.values() for dim in port.dims if isinstance(dim, str) and dim != "?"}
    return {check_name("dynamic dim", name, names): size for name, size in (given or {}).items()}
