"""From a file to a checked model of a supported opset, with its weights in memory."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument, Unimplemented
from primlib.runtime import extras

onnx = extras.load("onnx", extra="onnx")
_inliner = extras.load("onnx.inliner", extra="onnx")
_DecodeError = extras.load("google.protobuf.message", extra="onnx").DecodeError

OLDEST_OPSET, NEWEST_OPSET = 13, 29  # a later one may change what an operator means
DOMAINS = ("", "ai.onnx")
MAX_MODEL_NODES = 200_000  # with its functions inlined
SMALL_TENSOR = 64  # elements; ONNX's tools may need the values of such a tensor, as they do a shape's


def read(source: Any) -> tuple[Any, dict[str, np.ndarray]]:
    """The model and its initializers, from a path or a ModelProto. Old opsets are converted, and functions inlined."""
    is_file = isinstance(source, (str, os.PathLike))
    if not is_file and not isinstance(source, onnx.ModelProto):
        raise InvalidArgument(f"the model has type {type(source).__name__}; it must be a path or a ModelProto")
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False) if is_file else source
        for tensor in _tensors(model):
            if tensor.data_location == tensor.EXTERNAL:
                _load_external(tensor, Path(source).parent if is_file else None)
        model, weights = _split(model)
        onnx.checker.check_model(model)
        model = _current(_inliner.inline_local_functions(model) if model.functions else model)
        return model, weights | {tensor.name: array_of(tensor) for tensor in model.graph.initializer}
    except (_DecodeError, onnx.checker.ValidationError, ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgument(f"{source if is_file else 'the model'} is not a valid ONNX model: {error}") from None


def _split(model: Any) -> tuple[Any, dict[str, np.ndarray]]:
    """A model with inputs in place of the large initializers, and those. ONNX's tools copy all that they are given."""
    graph, helper = model.graph, onnx.helper
    weights = {x.name: array_of(x) for x in graph.initializer if math.prod(x.dims) > SMALL_TENSOR}
    stubbed = weights.keys() - {value.name for value in graph.input}
    stubs = [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in graph.initializer if x.name in stubbed]
    light = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    light.graph.name = graph.name
    for field in "node", "input", "output", "value_info", "sparse_initializer":
        getattr(light.graph, field).extend(getattr(graph, field))
    light.graph.input.extend(stubs)
    light.graph.initializer.extend(x for x in graph.initializer if x.name not in weights)
    return light, weights


def opset_of(model: Any) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in DOMAINS), OLDEST_OPSET)


def _current(model: Any) -> Any:
    opset = opset_of(model)
    if opset > NEWEST_OPSET:
        raise Unimplemented(f"the model has opset {opset}; the newest that is known here is {NEWEST_OPSET}")
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET) if opset < OLDEST_OPSET else model
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise Unimplemented(f"the model has opset {opset}, and does not convert to {OLDEST_OPSET}: {error}") from None


def array_of(tensor: Any) -> np.ndarray:
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its dims are {list(tensor.dims)}")
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, LookupError) as error:
        raise InvalidArgument(f"the tensor {tensor.name!r} is malformed: {error}") from None


def _tensors(model: Any) -> Iterator[Any]:
    """Those of inner graphs and of each call of a function, too. Calls that expand to too many nodes are refused."""
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    pending, count = [model.graph], 0
    while pending:
        body = pending.pop()
        if (count := count + len(body.node)) > MAX_MODEL_NODES:
            raise Unimplemented(f"the model has more than {MAX_MODEL_NODES} nodes; that is the limit")
        calls = ((node.domain, node.op_type, node.overload) for node in body.node if functions)
        pending += [functions[call] for call in calls if call in functions]
        yield from getattr(body, "initializer", ())
        for attribute in itertools.chain(getattr(body, "attribute_proto", ()), *(node.attribute for node in body.node)):
            yield from (attribute.t, *attribute.tensors)
            pending += [attribute.g] * attribute.HasField("g") + [*attribute.graphs]


def _load_external(tensor: Any, folder: Path | None) -> None:
    for location in [entry.value for entry in tensor.external_data if entry.key == "location"] or [""]:
        if folder is None:
            raise InvalidArgument(
                f"{tensor.name!r} lies in {location!r}; a model with such files is loaded by its path"
            )
        if not (folder / location).resolve().is_relative_to(folder.resolve()):
            raise InvalidArgument(f"{tensor.name!r} lies in {location!r}; it must stay inside the model's folder")
    onnx.external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    tensor.data_location = tensor.DEFAULT
