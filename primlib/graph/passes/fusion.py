"""Fusion: elementwise nodes become one Map, and a Map becomes a post-op of the node that feeds it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from primlib import expr as e
from primlib.attr import MAX_POST_OPS, PostFormula
from primlib.expr import Expr
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.elementwise import formula_of, is_relu, known_formula, map_node
from primlib.graph.passes.folding import SMALL

MAX_INPUTS = 12  # of one kernel; OpenCL promises only 1024 bytes of arguments
MAX_TERMS = 200  # operations in one formula, which bounds the time to compile it


@dataclass(eq=False)
class _Group:
    """Elementwise nodes whose values nothing else reads, but for that of the last."""

    nodes: list[Node] = field(default_factory=list)  # from the last to the first
    inputs: set[Value] = field(default_factory=set)
    terms: int = 0

    def admits(self, node: Node, terms: int) -> bool:
        inputs = (self.inputs - {node.result}) | {*node.inputs.values()}
        is_same_size = node.result.desc.dims == self.nodes[0].result.desc.dims  # else it would be computed repeatedly
        return is_same_size and len(inputs) <= MAX_INPUTS and self.terms + terms <= MAX_TERMS

    def add(self, node: Node, terms: int) -> None:
        self.nodes.append(node)
        self.inputs, self.terms = (self.inputs - {node.result}) | {*node.inputs.values()}, self.terms + terms

    def fused(self) -> Node:
        formulas, inputs = dict[Value, Expr](), dict[str, Value]()
        for node in reversed(self.nodes):
            for value in node.inputs.values():
                if value not in formulas:
                    formulas[value], inputs[f"x{len(inputs)}"] = e.variable(f"x{len(inputs)}"), value
            arguments = {name: formulas[value] for name, value in node.inputs.items()}
            formulas[node.result] = known_formula(node).substitute(**arguments)
        last = self.nodes[0]
        return map_node(formulas[last.result], inputs, last.result, last.scope)


def fuse_maps(graph: Graph) -> None:
    """From the end, each elementwise node joins the group that holds all its readers, or starts one."""
    readers, groups = graph.readers(), dict[Node | None, _Group]()
    for node in reversed(graph.nodes):
        if (formula := formula_of(node)) is not None:
            terms, found = len(formula.nodes()), {groups.get(reader) for reader in readers[node.result]}
            group = found.pop() if len(found) == 1 else None
            if not (group and group.admits(node, terms) and _may_skip_store(node, readers[node.result])):
                group = _Group()
            group.add(node, terms)
            groups[node] = group
    kept = (node for node in graph.nodes if node not in groups or groups[node].nodes[0] is node)
    graph.nodes = [groups[node].fused() if node in groups else node for node in kept]


def fuse_post_ops(graph: Graph) -> None:
    """The Map moves up to the producer if its other inputs are ready there, or a producer of one output moves down."""
    readers, nodes = graph.readers(), dict(enumerate(graph.nodes))
    made = {value: number for number, node in nodes.items() for value in node.outputs.values()}
    for number, node in enumerate(graph.nodes):
        formula = formula_of(node)
        if formula is None or len(node.inputs) > MAX_INPUTS or len(formula.nodes()) > MAX_TERMS:
            continue
        latest_first = sorted(node.inputs.items(), key=lambda item: -made.get(item[1], -1))
        for rank, (name, x) in enumerate(latest_first):
            producer = nodes[made[x]] if x in made and readers[x] == [node] and x.desc == node.result.desc else None
            if not (producer and _takes_post_op(producer, x) and _may_skip_store(producer, [node])):
                continue
            if len(producer.outputs) == 1 or not (rank or made[x] in (made.get(y) for _, y in latest_first[1:])):
                stays, goes = (number, made[x]) if rank else (made[x], number)
                nodes[stays] = _with_post_op(producer, node, formula.substitute(**{name: e.variable("value")}), name)
                made[node.result] = stays
                del nodes[goes]
                break
    graph.nodes = list(nodes.values())


def order_inputs(graph: Graph) -> None:
    """A Map runs in place only on its first input. Put first the state that it updates, or else a dying temporary."""
    readers, replaced = graph.readers(), {value: graph.states[name] for name, value in graph.updates.items()}
    temporaries = {value for node in graph.nodes for value in node.outputs.values()}
    for number, node in enumerate(graph.nodes):
        if (formula := formula_of(node)) is not None:
            alike = [x for x in node.inputs.values() if x.desc == node.result.desc and readers[x][-1] is node]
            best = [x for x in alike if x is replaced.get(node.result)] or [x for x in alike if x in temporaries]
            inputs = dict(sorted(node.inputs.items(), key=lambda item: item[1] not in best))
            graph.nodes[number] = map_node(formula, inputs, node.result, node.scope)


def _takes_post_op(node: Node, value: Value) -> bool:
    attr = node.attr
    is_open = len(attr.post_ops) < MAX_POST_OPS and "dst" not in attr.scales and "dst" not in attr.zero_points
    return node.op.takes_post_ops and is_open and node.outputs.get("dst") is value and formula_of(node) is None


def _with_post_op(producer: Node, reader: Node, formula: Expr, fed: str) -> Node:
    others = {name: value for name, value in reader.inputs.items() if name != fed}
    descs = {name: x.desc.with_layout("any") if x.size == reader.result.size else x.desc for name, x in others.items()}
    post_ops, prefix = producer.attr.post_ops, f"post_op_{len(producer.attr.post_ops)}_"
    added = [] if formula.op == "variable" else [PostFormula(formula, **descs)]
    return replace(
        producer,
        attr=replace(producer.attr, post_ops=[*post_ops, *added]),
        inputs={**producer.inputs, **{prefix + name: value for name, value in others.items()}},
        outputs={**producer.outputs, "dst": reader.result},
    )


def _may_skip_store(node: Node, readers: list[Node | None]) -> bool:
    """Whether the readers compute the same, but for the last bit, from a result that is not rounded to its type.

    A ReLU gives the same whether it comes before rounding or after. The readers of a small conversion from f64 then
    compute in f64, which is cheaper than one more kernel.
    """
    nodes = [node, *filter(None, readers)]
    own, *others = ({value.dtype for value in [*each.inputs.values(), each.result]} for each in nodes)
    later = set[str]().union(*others)
    dtype, formula = node.result.dtype, formula_of(node)
    if "f64" in own | later:
        is_narrowing = dtype == "f32" and formula is not None and formula.op == "variable" and node.result.size <= SMALL
        return own | later == {"f64"} or (is_narrowing and "f64" not in later)
    is_truth = formula is not None and formula.op == "where" and formula.args[1:] == (e.lift(1), e.lift(0))
    return dtype == "f32" or is_truth or (dtype in ("f16", "bf16") and all(map(is_relu, nodes[1:])))
