"""A block is a graph of the model: the main one, a branch of an If, or the body of a loop."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from primlib.interop.onnx.reading import array_of, kind_of
from primlib.interop.onnx.stages.counting import with_counts
from primlib.interop.onnx.survey import SIZE_OPERATORS, attributes, host_inputs, inner_graphs


class BlockNode:
    """A node of a block. `reads` has its inputs, and the names that its inner graphs take from outside."""

    def __init__(self, proto: Any, constants: Mapping[str, np.ndarray]) -> None:
        self.proto = proto
        self.kind = kind_of(proto)
        self.options = attributes(proto)
        self.blocks = {}
        for name, graph in inner_graphs(proto).items():
            self.blocks[name] = GraphBlock(graph, constants, [value.name for value in graph.input])
        captured = [name for block in self.blocks.values() for name in block.captured]
        self.reads = [name for name in dict.fromkeys([*proto.input, *captured]) if name and name not in constants]
        self.writes = [name for name in proto.output if name]


class Remainder:
    """The nodes of a block that have not run yet. `live` names the tensors that they and the block's outputs need."""

    def __init__(self, block: GraphBlock, nodes: Sequence[BlockNode]) -> None:
        self.block = block
        self.nodes = nodes
        written = {name for node in nodes for name in node.writes}
        needed = [*(name for node in nodes for name in node.reads), *block.outputs]
        self.live = [name for name in dict.fromkeys(needed) if name not in written and name not in block.constants]


class GraphBlock:
    """`constants` has the weights of the graph and of those around it. `captured` names what else it takes there."""

    def __init__(self, graph: Any, outer_constants: Mapping[str, np.ndarray], inputs: Iterable[str]) -> None:
        self.graph = graph
        self.inputs = list(inputs)
        self.outputs = [value.name for value in graph.output]
        self.constants = dict(outer_constants)
        others = []
        for node in with_counts(graph.node):
            if kind_of(node) == "Constant" and "value" in attributes(node):
                self.constants[node.output[0]] = array_of(attributes(node)["value"])
            else:
                others.append(node)
        self.constants |= {tensor.name: array_of(tensor) for tensor in graph.initializer}
        for name in self.inputs:
            self.constants.pop(name, None)
        nodes = needed_for([BlockNode(node, self.constants) for node in others], self.outputs)
        self.size_names = _size_names(nodes)
        self._remainders: dict[tuple[BlockNode, ...], Remainder] = {}
        self.whole = self.remainder(nodes)
        self.captured: list[str] = [name for name in self.whole.live if name not in self.inputs]

    def remainder(self, nodes: Iterable[BlockNode]) -> Remainder:
        """The one remainder that has these nodes."""
        key = tuple(nodes)
        if key not in self._remainders:
            self._remainders[key] = Remainder(self, key)
        return self._remainders[key]


def needed_for(nodes: Sequence[BlockNode], names: Collection[str]) -> list[BlockNode]:
    """Those of the nodes that the named tensors depend on, in order."""
    needed = set(names)
    found = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.writes):
            needed.update(node.reads)
            found.append(node)
    return found[::-1]


def _size_names(nodes: Sequence[BlockNode]) -> set[str]:
    """The tensors that decide dims, and those that they come from by the arithmetic of sizes."""
    names: set[str] = set()
    for node in reversed(nodes):
        if node.kind in SIZE_OPERATORS and not names.isdisjoint(node.writes):
            names.update(node.reads)
        elif not node.blocks:
            names.update(host_inputs(node.proto))
    return names
