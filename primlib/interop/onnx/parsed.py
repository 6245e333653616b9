"""A model that has been parsed and checked. Importing this module imports onnx and all the operators."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from primlib.dims import Size
from primlib.errors import InvalidArgument
from primlib.interop.onnx.bodies import with_bodies
from primlib.interop.onnx.header import Header, Port
from primlib.interop.onnx.kept_caches import keep_caches
from primlib.interop.onnx.on_device import KeptCache
from primlib.interop.onnx.reading import STUB, read
from primlib.interop.onnx.survey import check_support, shaping_inputs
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
            keep_caches(graph, cache.capacity)
        check_support(graph, self._initializers)
        inputs = {value.name: _port(value) for value in graph.input if value.name not in self._initializers}
        outputs = {value.name: _port(value) for value in graph.output}
        defaulted = [value for value in graph.input if value.name in self._initializers and value.doc_string != STUB]
        optional = {value.name: _port(value) for value in defaulted if value.type.tensor_type.elem_type in TYPES}
        self._ports = inputs | optional
        self.header = Header(inputs, outputs, frozenset(shaping_inputs(graph) & self._ports.keys()), optional)

    def translate(
        self,
        dims: Mapping[str, tuple[Size, ...]],
        shaping: Mapping[str, np.ndarray],
        example: Mapping[str, int],
        has_f64: bool,
    ) -> Translation:
        inputs = {name: (sizes, self._ports[name].dtype) for name, sizes in dims.items()}
        return Translation(self._model, self._initializers, inputs, shaping, example, has_f64)


def _port(value: Any) -> Port:
    tensor = value.type.tensor_type
    if not isinstance(value.name, str) or not all(isinstance(dim.dim_param, str) for dim in tensor.shape.dim):
        raise InvalidArgument(f"the name of {value.name!r}, or of one of its dims, is not UTF-8")
    return Port(tuple(_size_or_name(dim) for dim in tensor.shape.dim), numpy_type(tensor.elem_type))


def _size_or_name(dim: Any) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return dim.dim_param or "?"
