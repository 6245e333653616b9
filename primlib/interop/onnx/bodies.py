"""ONNX defines many operators by a function body of simpler ones. That body stands in for what the table lacks."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from primlib.interop.onnx.reading import inliner, onnx, opset_of
from primlib.interop.onnx.survey import unsupported_kinds

_FAILURES = (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError)


def with_bodies(model: Any, weights: Collection[str]) -> Any:
    """The model with its unsupported operators replaced by their bodies, wherever those are supported."""
    unsupported = unsupported_kinds(model.graph, weights)
    for kind in sorted(unsupported):
        expanded = _expanded(model, kind, weights, known=unsupported)
        if expanded is not None:
            model = expanded
    return model


def _expanded(model: Any, kind: str, weights: Collection[str], known: set[str]) -> Any:
    """The model without this kind of operator, or None if that would leave more unsupported kinds than the `known`."""
    try:
        schema = onnx.defs.get_schema(kind, opset_of(model))
        if not (schema.has_function or schema.has_context_dependent_function):
            return None
        typed = onnx.shape_inference.infer_shapes(model)  # a body may depend on the types of its inputs
        model = inliner.inline_selected_functions(typed, [("", kind)], inline_schema_functions=True)
    except (onnx.defs.SchemaError, *_FAILURES):
        return None
    left = unsupported_kinds(model.graph, weights)
    if kind in left:
        return None
    for inner in sorted(left - known):
        model = _expanded(model, inner, weights, known | left)
        if model is None:
            return None
    return model
