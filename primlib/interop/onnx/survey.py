"""What can be told of a model before its inputs are known: which values the host needs, and what is unsupported."""

from __future__ import annotations

import collections
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from primlib.errors import Unimplemented
from primlib.interop.onnx.operators import ON_CONSTANTS, OPERATORS
from primlib.interop.onnx.reading import DOMAINS, onnx
from primlib.interop.onnx.types import TYPES, type_name

OF_SHAPES = ("Shape", "Size")  # known from their input's dims alone


def shaping_inputs(graph: Any) -> set[str]:
    """The values that decide dims, such as a Reshape's shape, and all that they are computed from."""
    needed: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type not in OF_SHAPES and not needed.isdisjoint(node.output):
            needed.update(node.input)
        elif node.op_type in OPERATORS:
            needed.update(name for i, name in enumerate(node.input) if i in OPERATORS[node.op_type].known)
    return needed - {""}


def check_support(graph: Any, weights: Collection[str]) -> None:
    """Raise one error that lists everything which is missing."""
    faults = collections.Counter(_faults(graph, weights))
    if faults:
        listed = (f"\n  {fault}" + f" ({count} nodes)" * (count > 1) for fault, count in sorted(faults.items()))
        raise Unimplemented(f"the model needs what is not supported:{''.join(listed)}")


def _faults(graph: Any, weights: Collection[str]) -> Iterator[str]:
    known = {"", *weights}
    read = {name for node in graph.node for name in node.input} | {output.name for output in graph.output}
    yield from ["sparse initializers"] * bool(graph.sparse_initializer)
    for value in [*(value for value in graph.input if value.name not in known), *graph.output]:
        if not value.type.HasField("tensor_type"):
            yield f"{value.name!r} is not a tensor"
        elif value.type.tensor_type.elem_type not in TYPES:
            yield f"{value.name!r} has the type {type_name(value.type.tensor_type.elem_type)}"
    for node in graph.node:
        kind, operator = node.op_type, OPERATORS.get(node.op_type)
        on_constants = operator.on_constants if operator else "evaluator" if kind in ON_CONSTANTS else "never"
        is_known = kind in OF_SHAPES or (known.issuperset(node.input) and on_constants != "never")
        known.update(node.output if is_known else ())
        if node.domain not in DOMAINS:
            yield f"operator {node.domain}.{kind}"
        elif any(attribute.type == attribute.SPARSE_TENSOR for attribute in node.attribute):
            yield f"operator {kind} with a sparse tensor"
        elif not (operator or is_known):
            yield f"operator {kind}" + " on values that are computed at run time" * (kind in ON_CONSTANTS)
        elif operator and not (is_known and on_constants == "evaluator"):
            used = present([name if name in read else "" for name in node.output])
            faults = operator.faults(len(present(node.input)), len(used), attributes(node))
            yield from (f"operator {kind} with {fault}" for fault in faults)


def present(names: Sequence[str]) -> Sequence[str]:
    """Without the "" that stand for optional inputs or outputs at the end."""
    return names[: max((i + 1 for i, name in enumerate(names) if name), default=0)]


def attributes(node: Any) -> dict[str, Any]:
    values = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in values.items()
    }
