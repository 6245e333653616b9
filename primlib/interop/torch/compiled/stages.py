"""Which nodes of a traced graph go into which program, and which PyTorch runs.

The graph runs in numbered stages. PyTorch runs the even ones, and each odd one is a program. A node goes into the first
stage of its kind in which its arguments are ready, so a graph has as few programs as it can.

A view that has a rule belongs to no stage. It costs nothing, so it is repeated wherever it is read: a program takes the
tensor that the view lies in, and a view that the graph returns is made by PyTorch and stays a view.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from typing import Any

from primlib.errors import Error
from primlib.interop.torch.aten.table import RULES, need
from primlib.interop.torch.aten.types import storage_type, torch
from primlib.interop.torch.compiled import nodes as n
from primlib.interop.torch.compiled.nodes import Node, TranslatedNodes
from primlib.interop.torch.compiled.sizes import Sizes, expression_of, symbols_of

aten = torch.ops.aten
_PLUMBING = ("placeholder", "get_attr", "output")


class GraphStages:
    """The stages of a graph whose programs run on tensors of the `torch.device` `home`. `sizes` are one call's."""

    def __init__(self, graph: Any, home: Any, sizes: Sizes) -> None:
        self._home = home
        self._sizes = sizes
        self._sees_storages = any("as_strided" in str(node.target) for node in graph.nodes)
        self.faults: Counter[str] = Counter()  # why nodes are left to PyTorch that a user would expect in a program
        self.views: set[Node] = set()
        self.numbers: dict[Node, int] = {}  # the stage of every other node
        self.updates: dict[Node, Node] = {}  # the inputs that the last program changes, each with its new contents

        body = [node for node in graph.nodes if node.op != "output"]
        copies = _final_copies(body)
        self._assign([node for node in body if node not in copies])
        last_program = max((number for number in self.numbers.values() if number % 2), default=0)
        end = _first_stage(max(self.numbers.values(), default=0), in_program=False)
        held = self._inputs_that_pytorch_holds(last_program)
        for copy in copies:
            target, contents = copy.args[:2]
            if last_program and target not in held and self._may_update(target, contents, last_program):
                self.updates[target] = contents
            else:
                self.numbers[copy] = end
        self.last_program = last_program

    def source_of(self, node: Node) -> Node:
        """The node that a program must be given, or compute, to have this one."""
        while node in self.views:
            node = node.args[0]
        return node

    def _assign(self, body: list[Node]) -> None:
        floor = 0  # no node may come before one that has changed a tensor
        last_in_pytorch = 0  # the nodes with side effects keep their order
        for node in body:
            in_program = self._is_for_a_program(node)
            if in_program and n.is_view(node):
                self.views.add(node)
                continue
            ready = max((self.numbers[self.source_of(source)] for source in node.all_input_nodes), default=0)
            if n.changes_an_argument(node):
                ready = floor = _first_stage(max(self.numbers.values()), in_program=False)
            number = _first_stage(max(ready, floor), in_program)
            if not in_program and node.op not in _PLUMBING and (n.is_random(node) or node.is_impure()):
                number = last_in_pytorch = max(number, last_in_pytorch)
            self.numbers[node] = 0 if node.op in _PLUMBING else number

    def _is_for_a_program(self, node: Node) -> bool:
        if node.op in _PLUMBING or node.target is aten.copy_.default:
            return False
        if n.is_item(node):
            return node.args[0] in self.views or self.numbers[node.args[0]] % 2 == 1
        if node.target is torch.scalar_tensor or self._is_random_on_cpu(node):
            return False
        if not self._is_at_home(node):
            for device in {x.device for x in n.tensors_of(node) if not x.is_cpu}:
                self.faults[f"the operators on {device}: it computes only on the CPU and on its own device"] += 1
            return False
        try:
            self._try_alone(node)
        except Error as error:
            self.faults[f"{node.target}: {error}"] += 1
            return False
        return True

    def _is_at_home(self, node: Node) -> bool:
        """Whether the node computes on the home device. Beside its tensors, it may read scalars of the CPU."""
        sources = [x for source in node.all_input_nodes for x in n.tensors_of(source)]
        results = n.tensors_of(node)
        if not results and n.traced(node) is not None:  # such as a size
            return False
        can_read = all(x.device == self._home or (x.is_cpu and x.ndim == 0) for x in sources)
        return can_read and {x.device for x in results or sources} == {self._home}

    def _is_random_on_cpu(self, node: Node) -> bool:
        """PyTorch draws the random numbers of CPU tensors, so that a seed gives those of eager mode."""
        is_to_be_drawn = node.target is aten.empty.memory_format and all(map(n.is_random, node.users))
        return self._home.type == "cpu" and (n.is_random(node) or is_to_be_drawn)

    def _try_alone(self, node: Node) -> None:
        """Raise unless the node can be translated at these sizes."""
        need(node.target in RULES, "it is not supported")
        translation = TranslatedNodes(self._sizes)
        for source in node.all_input_nodes:
            if n.is_size(source):
                self._need_known(n.traced(source))
            else:
                need(n.is_tensor(source), "one of its numbers is known only at run time")
                self._need_plain(n.traced(source))
                translation.add_input(source)
        for x in n.tensors_of(node):
            self._need_plain(x)
            is_whole_storage = self._is_dense(x) and expression_of(x.storage_offset()) == 0
            need(is_whole_storage or n.is_view(node) or not self._sees_storages, "as_strided may read its storage")
        translation.add(node)

    def _need_known(self, *sizes: Any) -> None:
        need(symbols_of(*sizes) <= self._sizes.keys(), "its dims depend on data")

    def _need_plain(self, x: Any) -> None:
        need(x.layout is torch.strided and not x.is_neg(), "it needs dense tensors")
        storage_type(x.dtype)
        self._need_known(*x.shape, *x.stride())

    def _is_dense(self, x: Any) -> bool:
        return n.dense_order(n.shape_at(x, self._sizes), n.strides_at(x, self._sizes)) is not None

    def _inputs_that_pytorch_holds(self, last_program: int) -> set[Node]:
        """The bases of what PyTorch reads after the last program, or has made views of before it."""
        readers = [
            node
            for node, number in self.numbers.items()
            if number > last_program or (number % 2 == 0 and n.is_view(node))
        ]
        return {n.base_of(source) for node in readers for source in node.all_input_nodes}

    def _may_update(self, target: Node, contents: Node, last_program: int) -> bool:
        """Whether the last program can store `contents` in the input `target`, as its state."""
        x = n.traced(target)
        new = n.traced(contents)
        is_computed = self.numbers[self.source_of(contents)] in range(1, last_program + 1, 2)
        if not is_computed or x.device != self._home or x.is_neg() or symbols_of(*x.shape, *x.stride(), *new.shape):
            return False
        return (x.shape, x.dtype) == (new.shape, new.dtype) and x.numel() > 0 and self._is_dense(x)


def _first_stage(earliest: int, in_program: bool) -> int:
    return earliest if earliest % 2 == in_program else earliest + 1


def _final_copies(body: list[Node]) -> Collection[Node]:
    """The copies into inputs with which a graph ends, if their order does not matter."""
    copies: dict[Node, None] = {}
    for node in reversed(body):
        if node.target is not aten.copy_.default or node.args[0].op != "placeholder":
            break
        copies[node] = None
    targets = {copy.args[0] for copy in copies}
    reads_a_target = any(n.base_of(copy.args[1]) in targets for copy in copies)
    return {} if reads_a_target or len(targets) < len(copies) else copies
