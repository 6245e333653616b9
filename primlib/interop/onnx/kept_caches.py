"""A language model passes its cache of keys and values in and out. Here the cache becomes the program's state."""

from __future__ import annotations

import collections
from typing import Any

from primlib.errors import InvalidArgument
from primlib.interop.onnx.reading import kind_of, onnx
from primlib.interop.onnx.types import numpy_type, storage_of

PAST, PRESENT = slice(3, 5), slice(1, 3)  # among the inputs and the outputs of a GroupQueryAttention


def keep_caches(graph: Any, capacity: int) -> None:
    """Take the past inputs and the present outputs out of the graph, and tell each attention to keep them as state."""
    readers = collections.Counter(name for node in graph.node for name in node.input)
    inputs = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    nodes = [node for node in graph.node if kind_of(node) == "com.microsoft.GroupQueryAttention"]
    if not nodes:
        raise InvalidArgument(f"cache is {capacity}; only a model with GroupQueryAttention can keep its cache")
    removed: set[str] = set()
    for node in nodes:
        past, present = node.input[PAST], node.output[PRESENT]
        is_own_input = len(past) == 2 and all(name in inputs and readers[name] == 1 for name in past)
        if not is_own_input or any(name and readers[name] for name in present):
            rule = "its past must be inputs of the model, and no other node may read its past or its present"
            raise InvalidArgument(f"cache is {capacity}, but {node.name or node.output[0]!r} cannot keep one; {rule}")
        removed.update(past, present)
        node.attribute.append(onnx.helper.make_attribute("kept_capacity", capacity))
        node.attribute.append(onnx.helper.make_attribute("kept_names", past))
        node.attribute.append(onnx.helper.make_attribute("kept_type", storage_of(numpy_type(inputs[past[0]]))))
        node.input[PAST] = ["", ""]
        node.output[PRESENT] = [""] * len(present)
    for ports in graph.input, graph.output:
        for number in reversed(range(len(ports))):
            if ports[number].name in removed:
                del ports[number]
