"""Reads an ONNX file into a checked model of a supported opset, with its weights in memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from primlib.errors import InvalidArgument, Unimplemented
from primlib.interop.onnx.mapped import MappedWeights
from primlib.interop.onnx.size_arrays import SMALL_TENSOR
from primlib.runtime import extras

onnx = extras.load("onnx", extra="onnx")
inliner = extras.load("onnx.inliner", extra="onnx")
_DecodeError = extras.load("google.protobuf.message", extra="onnx").DecodeError

OLDEST_OPSET = 13  # a model of an earlier one is converted to it
NEWEST_OPSET = 29  # a later one may change what an operator means
DOMAINS = ("", "ai.onnx")
UNKNOWN_DOMAIN = "primlib.unknown"  # see `_set_unknown_operators_aside`
OWN_DOMAIN = "primlib"  # of the operators that some of ONNX's are rewritten to
STUB = "stands for an initializer"  # the doc string of an input that the model's own file does not have
MAPPED = "stays in its file"  # the doc string of an initializer that has been mapped
MAX_MODEL_NODES = 200_000  # with its functions inlined


def read(
    source: Any, data: bytes | None, mapped: MappedWeights | None = None
) -> tuple[Any, dict[str, np.ndarray], bool]:
    """The model, its initializers, and whether any lay in other files. Old opsets are converted, and functions inlined.

    `source` is a ModelProto, or the path of a file whose bytes are `data`. With `mapped`, large initializers stay in
    their external files.
    """
    is_file = data is not None
    if not is_file and not isinstance(source, onnx.ModelProto):
        raise InvalidArgument(f"the model has type {type(source).__name__}; it must be a path or a ModelProto")
    try:
        model = onnx.load_model_from_string(data, format="protobuf") if is_file else source
        external = [tensor for tensor in _tensors(model) if tensor.data_location == tensor.EXTERNAL]
        path = Path(source) if is_file else None
        in_files = {} if mapped is None else _map_initializers(model.graph, path, mapped)
        for tensor in external:
            # A function's tensor comes once for each call.
            if tensor.data_location == tensor.EXTERNAL and tensor.doc_string != MAPPED:
                _load_external(tensor, path)
        model, weights = _without_weights(model, in_files)
        _set_unknown_operators_aside(model)
        onnx.checker.check_model(model)
        if model.functions:
            model = inliner.inline_local_functions(model)
        model = _in_supported_opset(model)
        return model, weights | {tensor.name: array_of(tensor) for tensor in model.graph.initializer}, bool(external)
    except (_DecodeError, onnx.checker.ValidationError, ValueError, TypeError, RuntimeError) as error:
        raise InvalidArgument(f"{source if is_file else 'the model'} is not a valid ONNX model: {error}") from None


def _without_weights(model: Any, in_files: dict[str, np.ndarray]) -> tuple[Any, dict[str, np.ndarray]]:
    """The model with inputs in place of its large initializers, and those initializers as arrays.

    ONNX's checker and converter copy all that they are given, so they get the model without its weights.
    """
    graph = model.graph
    helper = onnx.helper
    in_model = [x for x in graph.initializer if x.name not in in_files]
    weights = in_files | {x.name: array_of(x) for x in in_model if math.prod(x.dims) > SMALL_TENSOR}
    stubbed = weights.keys() - {value.name for value in graph.input}
    large = [x for x in graph.initializer if x.name in stubbed]
    stubs = [helper.make_tensor_value_info(x.name, x.data_type, x.dims, doc_string=STUB) for x in large]
    light = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    light.graph.name = graph.name
    for field in "node", "input", "output", "value_info", "sparse_initializer":
        getattr(light.graph, field).extend(getattr(graph, field))
    light.graph.input.extend(stubs)
    light.graph.initializer.extend(x for x in graph.initializer if x.name not in weights)
    return light, weights


def _set_unknown_operators_aside(model: Any) -> None:
    """Give a domain of their own to the operators that a runtime has added to ONNX's, which the checker would refuse.

    Those that the table lacks are then listed with everything else that is unsupported.
    """
    graphs = [model.graph]
    for graph in graphs:
        graphs += [each.g for node in graph.node for each in node.attribute if each.HasField("g")]
    nodes = [
        node for graph in graphs for node in graph.node if node.domain in DOMAINS and isinstance(node.op_type, str)
    ]
    unknown = [node for node in nodes if node.op_type and not onnx.defs.has(node.op_type)]
    for node in unknown:
        node.domain = UNKNOWN_DOMAIN
    if unknown:
        model.opset_import.append(onnx.helper.make_opsetid(UNKNOWN_DOMAIN, 1))


def kind_of(node: Any) -> str:
    """The name of a node's operator. One of another domain than ONNX's has that in front: `com.microsoft.Gelu`."""
    return node.op_type if node.domain in (*DOMAINS, UNKNOWN_DOMAIN) else f"{node.domain}.{node.op_type}"


def opset_of(model: Any) -> int:
    """The version of ONNX's own operators that the model uses."""
    return next((entry.version for entry in model.opset_import if entry.domain in DOMAINS), OLDEST_OPSET)


def _in_supported_opset(model: Any) -> Any:
    opset = opset_of(model)
    if opset > NEWEST_OPSET:
        raise Unimplemented(f"the model has opset {opset}; the newest that is known here is {NEWEST_OPSET}")
    if opset < 9 and any(node.op_type == "Scan" for node in model.graph.node):  # the converter would drop its batch
        raise Unimplemented(f"the model has a Scan of opset {opset}; only those from opset 9 on are supported")
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET) if opset < OLDEST_OPSET else model
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise Unimplemented(f"the model has opset {opset}, and does not convert to {OLDEST_OPSET}: {error}") from None


def array_of(tensor: Any) -> np.ndarray:
    """The values of a TensorProto."""
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its dims are {list(tensor.dims)}")
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, LookupError) as error:
        raise InvalidArgument(f"the tensor {tensor.name!r} is malformed: {error}") from None


def _tensors(model: Any) -> Iterator[Any]:
    """Every tensor of the model, with those of inner graphs and of each call of a function.

    A model whose calls expand to too many nodes is refused on the way.
    """
    functions = {(function.domain, function.name, function.overload): function for function in model.functions}
    pending = [model.graph]  # the bodies of graphs and of functions
    nodes_seen = 0
    while pending:
        body = pending.pop()
        nodes_seen += len(body.node)
        if nodes_seen > MAX_MODEL_NODES:
            raise Unimplemented(f"the model has more than {MAX_MODEL_NODES} nodes; that is the limit")
        yield from getattr(body, "initializer", ())  # a function has none
        attributes = list(getattr(body, "attribute_proto", ()))  # a function's defaults
        for node in body.node:
            attributes += node.attribute
            if functions and (node.domain, node.op_type, node.overload) in functions:
                pending.append(functions[node.domain, node.op_type, node.overload])
        for attribute in attributes:
            yield attribute.t
            yield from attribute.tensors
            if attribute.HasField("g"):
                pending.append(attribute.g)
            pending += attribute.graphs


def _load_external(tensor: Any, model_path: Path | None) -> None:
    """Read a tensor's values from the file that it names."""
    file = _external_file(tensor, model_path)
    for entry in tensor.external_data:
        if entry.key == "location":
            entry.value = file.name
    onnx.external_data_helper.load_external_data_for_tensor(tensor, str(file.parent))
    tensor.data_location = tensor.DEFAULT


def _map_initializers(graph: Any, model_path: Path | None, mapped: MappedWeights) -> dict[str, np.ndarray]:
    """The large initializers that lie in other files, as views of those. Only the common types of weights count."""
    arrays = {}
    for tensor in graph.initializer:
        is_large = min(tensor.dims, default=0) > 0 and math.prod(tensor.dims) > SMALL_TENSOR
        dtype = {tensor.UINT8: "u1", tensor.FLOAT16: "<f2", tensor.FLOAT: "<f4"}.get(tensor.data_type)
        if tensor.data_location == tensor.EXTERNAL and is_large and dtype:
            file = _external_file(tensor, model_path)
            if file.is_file():  # anything else is reported when it is read
                arrays[tensor.name] = mapped.array(file, tensor, np.dtype(dtype))
                tensor.doc_string = MAPPED
    return arrays


def _external_file(tensor: Any, model_path: Path | None) -> Path:
    locations = [entry for entry in tensor.external_data if entry.key == "location"]
    location = locations[-1].value if locations else ""
    if model_path is None:
        raise InvalidArgument(f"{tensor.name!r} lies in {location!r}; a model with such files is loaded by its path")
    file = (model_path.parent / location).resolve()
    if not _belongs_to_model(file, Path(location), model_path):
        raise InvalidArgument(f"{tensor.name!r} lies in {location!r}; it must stay inside the model's folder")
    return file


def _belongs_to_model(file: Path, location: Path, model_path: Path) -> bool:
    """Whether the `file` that a `location` leads to is inside the model's folder.

    In a hub's cache, the model and its data are both links into one other folder. That counts too.
    """
    if file.is_relative_to(model_path.parent.resolve()):
        return True
    is_named_inside = not location.is_absolute() and ".." not in location.parts
    return is_named_inside and file.parent == model_path.resolve().parent
