"""Where a stage ends.

The remaining nodes of a block are translated in order, and each that cannot be is skipped, with all that depends on it.
Such a node either waits for a *read* of tensors that decide its dims, or is a *step*, such as a Loop, which runs
between two stages. The stage then computes what those reads and steps need, and leaves the rest to later stages.
"""

from __future__ import annotations

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from primlib.graph.ir import Graph, Value
from primlib.graph.passes.folding import drop_dead_nodes
from primlib.graph.runtime.sizes import graph_dims
from primlib.interop.onnx.size_arrays import SMALL_TENSOR
from primlib.interop.onnx.stages.block import BlockNode, Remainder, needed_for
from primlib.interop.onnx.stages.counting import counted_range
from primlib.interop.onnx.stages.held import Held, Item, Known
from primlib.interop.onnx.survey import COUNTED, SIZE_OPERATORS, STEPS
from primlib.interop.onnx.translation import NodeTranslation

SIZE_INPUT = "size of {}"  # an empty input with the dims (dim, 0), from which a program learns the size of a Dim


class _NotKnownYet(Exception):
    """A node needs the values of these tensors."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(names)
        self.names = names


class StageTranslation(NodeTranslation):
    """The graph of the next stage, for live tensors like those in `entry`.

    After the graph has run, `reads` are read back, `steps` are run, and `rest` remains. `results` has what those need
    of the tensors that the translation has met.
    """

    def __init__(
        self, remainder: Remainder, entry: Mapping[str, Item], opset: int, example: Mapping[str, int], has_f64: bool
    ) -> None:
        block = remainder.block
        super().__init__(block.constants, opset, example, has_f64)
        self._block_constants = block.constants
        self._size_names = block.size_names
        self._not_tensors = {name for name, item in entry.items() if not isinstance(item, (Known, Held))}
        first_result = remainder.nodes[0].writes[0]
        self._context.first_noise = zlib.crc32(f"{first_result} {len(remainder.nodes)}".encode()) // 4
        for name, item in entry.items():
            if isinstance(item, Known):
                self._define_array(name, item.array, item.dtype)
            elif isinstance(item, Held):
                self._add_input(name, item.dims, item.dtype)

        self.reads: list[str] = []
        self.steps: list[BlockNode] = []
        nodes = self._add_what_can_be(remainder.nodes)
        awaited = [*self.reads, *(name for step in self.steps for name in step.writes)]
        done = set(needed_for(nodes, awaited) if awaited else nodes)
        self.rest = block.remainder(node for node in nodes if node not in done)
        needed = [*self.rest.live, *self.reads, *(name for step in self.steps for name in step.reads)]
        from_steps = {name for step in self.steps for name in step.writes}
        names = [name for name in dict.fromkeys(needed) if name not in from_steps and name not in self._not_tensors]
        self.results = {name: (self._tensors[name], self._types[name]) for name in names}
        self._finish_graph()

    def _add_what_can_be(self, given: Sequence[BlockNode]) -> list[BlockNode]:
        """Translate the nodes that need not wait. The result has all the nodes, of which some may be rewritten."""
        nodes = []
        pending = list(reversed(given))
        from_steps: set[str] = set()
        from_later_stages: set[str] = set()
        while pending:
            node = pending.pop()
            follows_step = not from_steps.isdisjoint(node.reads)
            is_step = node.kind in STEPS or not self._not_tensors.isdisjoint(node.reads)
            if not from_later_stages.isdisjoint(node.reads) or (follows_step and not is_step):
                from_later_stages.update(node.writes)
            elif self._is_range_of_computed_floats(node):
                pending += [BlockNode(part, self._block_constants) for part in reversed(counted_range(node.proto))]
                continue
            elif is_step or not self._try_to_add(node):
                if is_step or node.kind == "If":
                    self.steps.append(node)
                    from_steps.update(node.writes)
                else:
                    from_later_stages.update(node.writes)
            nodes.append(node)
        return nodes

    def _is_range_of_computed_floats(self, node: BlockNode) -> bool:
        """Whether the node is such a Range. One of whole numbers and of sizes has a formula for its length."""
        if node.kind != "Range" or self._types[node.proto.input[0]].kind in "iu":
            return False
        operands = [self._tensors[name] for name in node.proto.input]
        others = [x for name, x in zip(node.proto.input, operands) if name not in self._sizes_as_floats]
        has_formula = all(not isinstance(x, Value) and float(x.item()).is_integer() for x in others)
        return any(isinstance(x, Value) for x in operands) and not has_formula

    def _try_to_add(self, node: BlockNode) -> bool:
        try:
            self._check_for_sizes(node)
            self._add_node(node.proto)
        except _NotKnownYet as missing:
            if node.kind != "If":
                self.reads += [name for name in missing.names if name not in self.reads]
            return False
        return True

    def _check_for_sizes(self, node: BlockNode) -> None:
        """Have the operands of arithmetic on sizes read, so that the numbers that it adds to a shape stay fixed."""
        if node.kind in SIZE_OPERATORS and not self._size_names.isdisjoint(node.writes):
            computed = [name for name in node.reads if isinstance(self._tensors[name], Value)]
            if computed and all(map(self._may_hold_sizes, computed)):
                raise _NotKnownYet(computed)

    def _may_hold_sizes(self, name: str) -> bool:
        size = self._tensors[name].size
        return self._types[name].kind in "iu" and isinstance(size, int) and size <= SMALL_TENSOR

    def _add_node(self, node: Any) -> None:
        if node.op_type in STEPS or node.op_type in COUNTED:  # in the branch of an If, which must then be a step
            raise _NotKnownYet([])
        super()._add_node(node)

    def _known(self, name: str, x: Any) -> Any:
        if isinstance(x, Value):
            raise _NotKnownYet([name])
        return x

    def _finish_graph(self) -> None:
        """Give the graph its outputs, and only the inputs that those need."""
        graph = self.graph
        self.input_names = {value: name for name, value in graph.inputs.items()}
        self.index_limits = self._input_index_limits()
        self.output_names: dict[Value, str] = {}
        for name, (tensor, _) in self.results.items():
            if isinstance(tensor, Value) and tensor not in self.input_names and tensor not in self.output_names:
                self.output_names[tensor] = name
                graph.output(name, tensor)
        _drop_what_no_output_needs(graph)
        readers = graph.readers()
        graph.inputs = {name: value for name, value in graph.inputs.items() if readers[value]}
        given = {size for value in graph.inputs.values() for size in value.dims}
        for dim in graph_dims(graph):
            if dim not in given:
                graph.input(SIZE_INPUT.format(dim), (dim, 0), "u8")


def _drop_what_no_output_needs(graph: Graph) -> None:
    """Drop the dead nodes, and the state of each random operator that is left to a later stage."""
    nodes, updates = graph.nodes, graph.updates
    graph.updates = {}
    drop_dead_nodes(graph)
    readers = graph.readers()
    graph.states = {name: state for name, state in graph.states.items() if readers[state]}
    graph.initial = {state: graph.initial[state] for state in graph.states.values()}
    graph.nodes, graph.updates = nodes, {name: value for name, value in updates.items() if name in graph.states}
    drop_dead_nodes(graph)
