"""A traced graph of ATen operators, in which calls of programs take the place of the nodes that have rules."""

from __future__ import annotations

import functools
import operator
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from primlib.interop.torch.aten.table import RULES, by_name
from primlib.interop.torch.aten.traced import add_prims
from primlib.interop.torch.aten.types import torch
from primlib.interop.torch.compiled import nodes as n
from primlib.interop.torch.compiled import rewrites
from primlib.interop.torch.compiled.nodes import Node
from primlib.interop.torch.compiled.placements import home_of, placement_for
from primlib.interop.torch.compiled.segments import GraphPart, Segment, with_traced_strides
from primlib.interop.torch.compiled.settings import Settings, report
from primlib.interop.torch.compiled.sizes import Sizes, evaluate, find_sources, read_sizes, symbols_of
from primlib.interop.torch.compiled.stages import GraphStages

aten = torch.ops.aten
# PyTorch can make these views of a tensor whatever its strides are.
_VIEWS_OF_ANY_LAYOUT = (aten.alias, aten.detach, aten.t, aten.transpose, aten.permute, aten.unsqueeze, aten.slice)


class CompiledGraph:
    """What runs in place of a traced graph, whose `role` is "inference", "forward" or "backward".

    It is converted at its first call, whose sizes are the ones that its programs are planned for.
    """

    def __init__(self, module: Any, role: str, settings: Settings) -> None:
        self._boxed_call = True  # so PyTorch passes the inputs as one list, which is emptied to free them early
        self._module = module
        self._role = role
        self._settings = settings
        self._sources = find_sources([n.traced(node) for node in module.graph.find_nodes(op="placeholder")])
        self._lock = threading.Lock()
        self._converted: Callable[..., Any] | None = None

    def __call__(self, inputs: list[Any]) -> Any:
        sizes = read_sizes(self._sources, inputs)
        if self._converted is None:
            with self._lock:
                self._converted = self._converted or self._convert(sizes)
        inputs.append(sizes)
        return self._converted(inputs)

    def _convert(self, sizes: Sizes) -> Callable[..., Any]:
        module = self._module
        add_prims()
        if self._role == "inference":
            rewrites.simplify(module)
        _detach_sizes(module.graph, sizes)
        _box_floats(module.graph)
        home = home_of(x for node in module.graph.nodes for x in n.tensors_of(node))
        stages = GraphStages(module.graph, home, sizes)
        if stages.faults and home.type == "cpu":  # the device reports for itself what it cannot do
            report("; ".join(f"{fault} ({count}x)" for fault, count in stages.faults.items()))
        make_segment = functools.partial(
            Segment,
            placement=placement_for(home, self._settings.engine),
            freezes=self._settings.freezes and self._role == "inference",
            is_exact=self._settings.is_exact,
            trains=self._role != "inference",
        )
        return _Assembly(module, stages, make_segment, restrides=self._role == "backward").run()


def _detach_sizes(graph: Any, sizes: Sizes) -> None:
    """Compute each size from the graph's symbols, and not from a tensor, which may then stay inside a program."""
    for copy in graph.find_nodes(op="call_function", target=aten.copy_.default):
        copy.replace_all_uses_with(copy.args[0])
    last_input = [None, *graph.find_nodes(op="placeholder")][-1]
    with graph.inserting_after(last_input) if last_input else graph.inserting_before():
        given = graph.placeholder("sizes")
    for node in graph.nodes:
        if node.op == "call_function" and n.is_size(node) and symbols_of(n.traced(node)) <= sizes.keys():
            node.target = _size_function(n.traced(node))
            node.args = (given,)
            node.kwargs = {}


def _box_floats(graph: Any) -> None:
    """Put a float that is known only at run time into a tensor, wherever a rule takes one in place of a number."""
    for node in [node for node in graph.nodes if node.target in RULES and n.is_tensor(node)]:
        dtype = torch.float64 if n.traced(node).dtype is torch.float64 else torch.float32
        for name, number in by_name(node.target, node.args, node.kwargs).items():
            is_float = isinstance(number, torch.fx.Node) and isinstance(n.traced(number), torch.SymFloat)
            if is_float and name in RULES[node.target].numbers:
                with graph.inserting_before(node):
                    boxed = graph.call_function(torch.scalar_tensor, (number,), {"dtype": dtype, "device": "cpu"})
                boxed.meta["val"] = torch.zeros((), dtype=dtype, device="cpu")
                if name in node.kwargs:
                    node.update_kwarg(name, boxed)
                else:
                    node.update_arg([formal.name for formal in node.target._schema.arguments].index(name), boxed)


def _size_function(traced: Any) -> Callable[[Sizes], int]:
    def size(sizes: Sizes) -> int:
        return evaluate(traced, sizes)

    return size


class _Assembly:
    """Builds the graph that PyTorch runs: its own stages, and a call of a segment for each of the others.

    A forward graph saves tensors in the layouts that its programs leave them in. So with `restrides`, an input gets the
    strides that it was traced with before PyTorch reads it.
    """

    def __init__(
        self, module: Any, stages: GraphStages, make_segment: Callable[[GraphPart], Segment], restrides: bool
    ) -> None:
        self._module = module
        self._stages = stages
        self._make_segment = make_segment
        self._restrides = restrides
        self._graph = torch.fx.Graph()
        self._made: dict[Node, Node] = {}  # for the nodes of the stages so far, where they have a result
        self._for_pytorch = functools.cache(self._new_for_pytorch)
        (self._output,) = module.graph.find_nodes(op="output")
        self._sizes = list(module.graph.find_nodes(op="placeholder"))[-1]
        self._positions = {node: position for position, node in enumerate(module.graph.nodes)}

    def run(self) -> Callable[[list[Any]], Any]:
        by_stage = defaultdict(list)
        for node, number in self._stages.numbers.items():
            by_stage[number].append(node)
        parts = {number: self._part(number, nodes) for number, nodes in by_stage.items() if number % 2}
        self._add_outputs(list(parts.values()))
        for number, nodes in sorted(by_stage.items()):
            if number in parts:
                self._add_call(parts[number])
                continue
            for node in nodes:
                self._made[node] = self._graph.node_copy(node, self._for_pytorch)
        self._graph.node_copy(self._output, self._for_pytorch)
        self._graph.set_codegen(torch.fx.graph._BoxedCodeGen())
        return torch.fx.GraphModule(self._module, self._graph).forward

    def _part(self, number: int, nodes: Sequence[Node]) -> GraphPart:
        """A program's nodes with the views that they read, and its inputs. Its outputs are added later."""
        updates = self._stages.updates if number == self._stages.last_program else {}
        inside = set(nodes)
        inputs = dict.fromkeys(updates)
        pending = [*updates.values(), *(source for node in nodes for source in node.all_input_nodes)]
        while pending:
            node = pending.pop()
            if node in self._stages.views and node not in inside:
                inside.add(node)
                pending += node.all_input_nodes
            elif node not in inside and n.is_tensor(node):
                inputs[node] = None
        in_order = functools.partial(sorted, key=self._positions.__getitem__)
        return GraphPart(in_order(inside), in_order(inputs), {}, updates)

    def _add_outputs(self, parts: Sequence[GraphPart]) -> None:
        """Make an output of each result that is read outside its program. Only programs take any layout."""
        source_of = self._stages.source_of
        in_pytorch = [node for node, number in self._stages.numbers.items() if number % 2 == 0]
        returned = list(self._output.args[0])
        first_saved = self._module.meta.get("first_saved_output", len(returned))
        saved = [node for node in returned[first_saved:] if isinstance(node, torch.fx.Node)]

        exact = [source for node in in_pytorch for source in node.all_input_nodes]
        exact += [node for node in returned[:first_saved] if isinstance(node, torch.fx.Node)]
        exact += [node for node in saved if not _takes_any_layout(node)]
        keeps_layout = dict.fromkeys([*map(source_of, saved), *(node for part in parts for node in part.inputs)], True)
        keeps_layout |= dict.fromkeys(map(source_of, exact), False)
        for part in parts:
            part.outputs.update({node: keeps_layout[node] for node in part.nodes if node in keeps_layout})

    def _add_call(self, part: GraphPart) -> None:
        segment = self._make_segment(part)

        def program(sizes: Sizes, *tensors: Any) -> Sequence[Any]:
            return segment(sizes, tensors)

        call = self._graph.call_function(program, tuple(self._made[node] for node in [self._sizes, *part.inputs]))
        for number, node in enumerate(part.outputs):
            self._made[node] = self._graph.call_function(operator.getitem, (call, number))

    def _new_for_pytorch(self, node: Node) -> Node:
        """The node's result, as a node that PyTorch runs expects it."""
        if node in self._stages.views:
            return self._graph.node_copy(node, self._for_pytorch)
        if not (self._restrides and node.op == "placeholder" and n.is_tensor(node)):
            return self._made[node]

        def restrided(x: Any, sizes: Sizes) -> Any:
            return with_traced_strides(x, n.traced(node), sizes)

        return self._graph.call_function(restrided, (self._made[node], self._made[self._sizes]))


def _takes_any_layout(node: Node) -> bool:
    """Whether PyTorch can make the node from its base, whatever strides that has."""
    while n.is_view(node):
        if getattr(node.target, "overloadpacket", None) not in _VIEWS_OF_ANY_LAYOUT:
            return False
        node = node.args[0]
    return True
