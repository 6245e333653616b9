"""From a file to a checked model of a supported opset, with its weights in memory."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from primlib import extras
from primlib.errors import InvalidArgument, Unimplemented

onnx = extras.load("onnx", extra="onnx")
_inliner = extras.load("onnx.inliner", extra="onnx")
_DecodeError = extras.load("google.protobuf.message", extra="onnx").DecodeError

OLDEST_OPSET, NEWEST_OPSET = 13, 29  # a later one may change what an operator means
DOMAINS = ("", "ai.onnx")
MAX_MODEL_NODES = 200_000  # with its functions inlined


def read(source: Any) -> Any:
    """`source` is a path or a ModelProto. Opsets before 13 are converted, and local functions are inlined."""
    is_file = isinstance(source, (str, os.PathLike))
    if not is_file and not isinstance(source, onnx.ModelProto):
        raise InvalidArgument(f"the model has type {type(source).__name__}; it must be a path or a ModelProto")
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False) if is_file else source
        external = [tensor for tensor in _tensors(model) if tensor.data_location == tensor.EXTERNAL]
        for tensor in external:
            _check_location(tensor, Path(source).parent if is_file else None)
        onnx.checker.check_model(source)
        model = _current(_inliner.inline_local_functions(model) if model.functions else model)
        if external:
            onnx.load_external_data_for_model(model, str(Path(source).parent))
    except InvalidArgument:
        raise
    except (_DecodeError, onnx.checker.ValidationError, ValueError, TypeError, RuntimeError) as error:
        name = source if is_file else "the model"
        raise InvalidArgument(f"{name} is not a valid ONNX model: {printable(error)}") from None
    return model


def opset_of(model: Any) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in DOMAINS), OLDEST_OPSET)


def _current(model: Any) -> Any:
    opset = opset_of(model)
    if opset > NEWEST_OPSET:
        raise Unimplemented(f"the model has opset {opset}; the newest that is known here is {NEWEST_OPSET}")
    try:
        return onnx.version_converter.convert_version(model, OLDEST_OPSET) if opset < OLDEST_OPSET else model
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        fault = f"does not convert to {OLDEST_OPSET}: {printable(error)}"
        raise Unimplemented(f"the model has opset {opset}, and {fault}") from None


def array_of(tensor: Any) -> np.ndarray:
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError(f"its dims are {list(tensor.dims)}")
        return onnx.numpy_helper.to_array(tensor)
    except (ValueError, TypeError, LookupError) as error:
        raise InvalidArgument(f"the tensor {tensor.name!r} is malformed: {printable(error)}") from None


def printable(text: object) -> str:
    """With escapes for what a model's names could do to a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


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


def _check_location(tensor: Any, folder: Path | None) -> None:
    for location in [entry.value for entry in tensor.external_data if entry.key == "location"] or [""]:
        if folder is None:
            raise InvalidArgument(
                f"{tensor.name!r} lies in {location!r}; a model with such files is loaded by its path"
            )
        if not (folder / location).resolve().is_relative_to(folder.resolve()):
            raise InvalidArgument(f"{tensor.name!r} lies in {location!r}; it must stay inside the model's folder")
