"""A language model passes its cache of keys and values in and out. Here the cache becomes the program's state.

A model appends to its cache either with GroupQueryAttention, or with a Concat for each past, as PyTorch exports it.
"""

from __future__ import annotations

import collections
import graphlib
from collections.abc import Mapping
from typing import Any

from primlib.errors import InvalidArgument
from primlib.interop.onnx.reading import OWN_DOMAIN, kind_of, onnx
from primlib.interop.onnx.survey import attributes
from primlib.interop.onnx.types import numpy_type, storage_of

PAST, PRESENT = slice(3, 5), slice(1, 3)  # among the inputs and the outputs of a GroupQueryAttention
MASK, POSITIONS, TOKENS = "attention_mask", "position_ids", ("input_ids", "inputs_embeds")  # inputs, by their names
MOVED_MASK, ROOM = "primlib.moved_mask", "primlib.room"  # the results of RoomInFront
SHOWN_MASK = "primlib.shown_mask"  # the first of them in the mask's own type


def keep_caches(graph: Any, capacity: int) -> None:
    """Take the past inputs and the present outputs out of the graph, and let its nodes keep them as state."""
    inputs = {value.name: value.type.tensor_type for value in graph.input}
    attentions = _grouped_attentions(graph)
    try:
        removed = (
            _keep_grouped(graph, attentions, inputs, capacity) if attentions else _keep_joined(graph, inputs, capacity)
        )
    except InvalidArgument as error:
        raise InvalidArgument(f"cache is {capacity}; {error}") from None
    for ports in graph.input, graph.output:
        for number in reversed(range(len(ports))):
            if ports[number].name in removed:
                del ports[number]


def takes_padding(graph: Any) -> bool:
    """Whether the model's mask may end in columns that stand for no token, once the model keeps its cache."""
    if _grouped_attentions(graph):
        return True
    # Without position_ids, a model counts its positions from the past's length, so the padding would move them.
    # A subgraph could read the mask as it is given.
    has_positions = any(value.name == POSITIONS for value in graph.input)
    has_subgraphs = any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)
    return has_positions and not has_subgraphs


def _grouped_attentions(graph: Any) -> list[Any]:
    return [node for node in graph.node if kind_of(node) == "com.microsoft.GroupQueryAttention"]


def _keep_grouped(graph: Any, attentions: list[Any], inputs: Mapping[str, Any], capacity: int) -> set[str]:
    """Tell each GroupQueryAttention to keep its cache. The result names the pasts and the presents."""
    readers = collections.Counter(name for node in graph.node for name in node.input)
    removed: set[str] = set()
    for node in attentions:
        past, present = node.input[PAST], node.output[PRESENT]
        is_own_input = len(past) == 2 and all(name in inputs and readers[name] == 1 for name in past)
        if not is_own_input or any(name and readers[name] for name in present):
            rule = "its past must be inputs of the model, and no other node may read its past or its present"
            raise InvalidArgument(f"{node.name or node.output[0]!r} cannot keep one: {rule}")
        removed.update(past, present)
        kept = {"kept_capacity": capacity, "kept_names": past, "kept_type": _storage(inputs[past[0]])}
        node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in kept.items())
        node.input[PAST] = ["", ""]
        node.output[PRESENT] = [""] * len(present)
    return removed


def _keep_joined(graph: Any, inputs: Mapping[str, Any], capacity: int) -> set[str]:
    """Put in the operators of operators/joined_caches.py. The result names the pasts and the presents."""
    pasts = _pasts_of_presents(graph, inputs)
    tokens = next((name for name in TOKENS if name in inputs), None)
    if MASK not in inputs or tokens is None:
        raise InvalidArgument(f"a model without GroupQueryAttention needs the inputs {MASK} and {' or '.join(TOKENS)}")
    may_have_room = takes_padding(graph)
    nodes = [
        _node("RoomInFront", [MASK, tokens], [MOVED_MASK, ROOM], capacity=capacity, may_have_room=may_have_room),
        onnx.helper.make_node("Cast", [MOVED_MASK], [SHOWN_MASK], to=inputs[MASK].elem_type),
    ]
    for name in pasts.values():
        _, heads, _, size = (dim.dim_value for dim in inputs[name].shape.dim)
        if not heads or not size:
            raise InvalidArgument(f"{name!r} has dynamic heads or a dynamic size; a kept cache needs fixed ones")
        options = {"name": name, "dims": [heads, capacity, size], "storage": _storage(inputs[name])}
        nodes.append(_node("KeptPast", [MASK, tokens], [name], **options))

    for node in graph.node:
        node.input[:] = [SHOWN_MASK if name == MASK else name for name in node.input]
    nodes += [node for node in graph.node if node.output[0] not in pasts]
    joins = {pasts[node.output[0]]: node for node in graph.node if node.output[0] in pasts}
    names = [name for name in inputs if name in joins]
    if len(names) % 2:
        raise InvalidArgument(f"the model has {len(names)} pasts; each layer needs one of keys and one of values")
    for pair in zip(names[::2], names[1::2]):
        new, presents = [joins[name].input[1] for name in pair], [joins[name].output[0] for name in pair]
        nodes.append(_node("KeptPresents", [*new, MASK, ROOM], presents, names=pair))
    nodes = _in_order(nodes)
    del graph.node[:]
    graph.node.extend(nodes)
    return {*pasts, *pasts.values()}


def _in_order(nodes: list[Any]) -> list[Any]:
    """The nodes, each after those whose results it or its subgraphs read, and otherwise as they are."""
    makers = {name: number for number, node in enumerate(nodes) for name in node.output if name}
    needs = {number: {makers[name] for name in _read_by(node) & makers.keys()} for number, node in enumerate(nodes)}
    sorter = graphlib.TopologicalSorter(needs)
    try:
        sorter.prepare()
    except graphlib.CycleError:
        raise InvalidArgument("among the inputs, each layer's two pasts must follow each other") from None
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        ready = sorted([*ready, *sorter.get_ready()], reverse=True)
        ordered.append(ready.pop())
        sorter.done(ordered[-1])
    return [nodes[number] for number in ordered]


def _read_by(node: Any) -> set[str]:
    subgraphs = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    results = {output.name for subgraph in subgraphs for output in subgraph.output}
    return results.union(node.input, *(_read_by(inner) for subgraph in subgraphs for inner in subgraph.node))


def _pasts_of_presents(graph: Any, inputs: Mapping[str, Any]) -> dict[str, str]:
    """For each output that is an input of 4 dims with new tokens after it, that input."""
    outputs = {value.name for value in graph.output}
    origins = {name: name for name, port in inputs.items() if len(port.shape.dim) == 4}  # inputs, and copies of them
    pasts: dict[str, str] = {}
    others: dict[str, Any] = {}  # for an input, a node that reads it in another way
    for node in graph.node:
        kind, first = kind_of(node), origins.get(node.input[0]) if node.input else None
        joins = kind == "Concat" and len(node.input) == 2 and attributes(node)["axis"] in (2, -2)
        if first and kind in ("Identity", "Concat") and len(node.input) == 1:
            origins[node.output[0]] = first
        elif first and joins and node.output[0] in outputs and first not in pasts.values():
            pasts[node.output[0]] = first
        elif kind != "Shape":
            others |= {origins[name]: node for name in node.input if name in origins}
    if not pasts:
        raise InvalidArgument("only a model with GroupQueryAttention, or one that joins pasts to presents, has one")
    for name in others.keys() & pasts.values():
        reader = others[name].name or others[name].output[0]
        raise InvalidArgument(f"{reader!r} reads {name!r}; only the Concat that makes its present may")
    return pasts


def _node(kind: str, inputs: list[str], outputs: list[str], /, **options: Any) -> Any:
    node = onnx.helper.make_node(kind, inputs, outputs, domain=OWN_DOMAIN)
    node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in options.items())
    return node


def _storage(port: Any) -> str:
    return storage_of(numpy_type(port.elem_type))
