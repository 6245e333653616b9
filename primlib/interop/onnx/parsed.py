"""A model that has been parsed and checked. Importing this module imports onnx and all the operators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from primlib.dims import Size
from primlib.errors import InvalidArgument, Unimplemented
from primlib.graph import Weights
from primlib.interop.onnx.bodies import with_bodies
from primlib.interop.onnx.header import CollectionPort, Header, Port
from primlib.interop.onnx.kept_caches import MASK, keep_caches, takes_padding
from primlib.interop.onnx.on_device import KeptCache
from primlib.interop.onnx.reading import STUB, read
from primlib.interop.onnx.stages.model import StagedModel
from primlib.interop.onnx.survey import check_support, needs_stages, shaping_inputs, tensor_type_in
from primlib.interop.onnx.translation import Translation
from primlib.interop.onnx.types import TYPES, numpy_type


class ParsedModel:
    """The model in `source`, which is a ModelProto, or the path of a file whose bytes are `data`.

    With `cache`, the model's programs keep its keys and values.
    """

    def __init__(self, source: Any, data: bytes | None, cache: KeptCache | None = None) -> None:
        model, self._initializers, self.has_external_data = read(source, data, cache.weights if cache else None)
        self._model = with_bodies(model, self._initializers)
        graph = self._model.graph
        if cache is not None:
            cache.unpadded_mask = None if takes_padding(graph) else MASK
            keep_caches(graph, cache.capacity)
        check_support(graph, self._initializers)
        inputs = {value.name: _port(value) for value in graph.input if value.name not in self._initializers}
        outputs = {value.name: _port(value) for value in graph.output}
        defaulted = [value for value in graph.input if value.name in self._initializers and value.doc_string != STUB]
        optional = {value.name: _port(value) for value in defaulted if value.type.tensor_type.elem_type in TYPES}
        self._ports = inputs | optional
        is_staged = needs_stages(graph, self._initializers)
        if is_staged and cache is not None:
            raise Unimplemented(f"cache is {cache.capacity}; a model whose dims depend on its data cannot keep one")
        shaping = set() if is_staged else shaping_inputs(graph) & self._ports.keys()
        self.header = Header(inputs, outputs, frozenset(shaping), optional, is_staged)

    def translate(
        self,
        dims: Mapping[str, tuple[Size, ...]],
        shaping: Mapping[str, np.ndarray],
        example: Mapping[str, int],
        has_f64: bool,
    ) -> Translation:
        inputs = {name: (sizes, self._ports[name].dtype) for name, sizes in dims.items()}
        return Translation(self._model, self._initializers, inputs, shaping, example, has_f64)

    def staged(self, weights: Weights, typical: Mapping[str, int]) -> StagedModel:
        return StagedModel(self._model, self._initializers, self._ports.keys(), weights, typical)


def _port(value: Any) -> Port:
    tensor = tensor_type_in(value.type)
    if not isinstance(value.name, str) or not all(isinstance(dim.dim_param, str) for dim in tensor.shape.dim):
        raise InvalidArgument(f"the name of {value.name!r}, or of one of its dims, is not UTF-8")
    port = Port(tuple(_size_or_name(dim) for dim in tensor.shape.dim), numpy_type(tensor.elem_type))
    if value.type.HasField("tensor_type"):
        return port
    port = CollectionPort(*port)
    port.is_optional = value.type.HasField("optional_type")
    port.is_sequence = not value.type.optional_type.elem_type.HasField("tensor_type")
    port.has_dims = tensor.HasField("shape")
    return port


def _size_or_name(dim: Any) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return dim.dim_param or "?"
