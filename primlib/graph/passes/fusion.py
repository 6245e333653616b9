"""Fusion: elementwise nodes become one Map, and a Map becomes a post-op of the node that feeds it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from primlib import expr as e
from primlib.attr import MAX_POST_OPS, PostFormula
from primlib.expr import Expr
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops.maps import formula_of, is_relu, is_truth_value, known_formula
from primlib.graph.passes.quantized_products import is_integer_product
from primlib.graph.passes.rewriter import Rewriter
from primlib.layout import MemoryDesc
from primlib.primitives.map import Map

MAX_INPUTS = 12  # of one kernel; OpenCL promises only 1024 bytes of arguments
MAX_TERMS = 200  # operations in one formula, which bounds the time to compile it

Readers = Mapping[Value, list[Node | None]]
Types = Collection[str]  # as `unrounded`, those of the intermediate results that need not be rounded


@dataclass(eq=False)
class _FusionGroup:
    """Elementwise nodes that become one Map. Only the result of the last is read from outside the group."""

    nodes: list[Node] = field(default_factory=list)  # from the last to the first
    inputs: set[Value] = field(default_factory=set)
    terms: int = 0

    @property
    def last(self) -> Node:
        return self.nodes[0]

    def admits(self, node: Node, terms: int) -> bool:
        """Whether a node that feeds the group, and has a formula of so many terms, can join it."""
        if node.result.desc.dims != self.last.result.desc.dims:
            return False  # the group broadcasts its result, so it would be computed repeatedly
        return len(self._inputs_with(node)) <= MAX_INPUTS and self.terms + terms <= MAX_TERMS

    def add(self, node: Node, terms: int) -> None:
        self.inputs = self._inputs_with(node)
        self.terms += terms
        self.nodes.append(node)

    def _inputs_with(self, node: Node) -> set[Value]:
        return (self.inputs - {node.result}) | set(node.inputs.values())

    def fused(self) -> tuple[Expr, dict[str, Value]]:
        """The formula of the whole group, and the values that its variables name."""
        formulas: dict[Value, Expr] = {}
        inputs: dict[str, Value] = {}
        for node in reversed(self.nodes):
            for value in node.inputs.values():
                if value not in formulas:
                    name = f"x{len(inputs)}"
                    inputs[name] = value
                    formulas[value] = e.variable(name)
            arguments = {name: formulas[value] for name, value in node.inputs.items()}
            formulas[node.result] = known_formula(node).substitute(**arguments)
        return formulas[self.last.result], inputs


def fuse_maps(graph: Graph, unrounded: Types) -> None:
    """From the end, each elementwise node joins the group that holds all its readers, or starts one."""
    readers = graph.readers()
    groups: dict[Node | None, _FusionGroup] = {}
    for node in reversed(graph.nodes):
        formula = formula_of(node)
        if formula is None:
            continue
        terms = len(formula.nodes())
        groups_of_readers = {groups.get(reader) for reader in readers[node.result]}
        group = groups_of_readers.pop() if len(groups_of_readers) == 1 else None
        if group is None or not (group.admits(node, terms) and _may_skip_store(node, readers[node.result], unrounded)):
            group = _FusionGroup()
        group.add(node, terms)
        groups[node] = group

    with Rewriter(graph) as rewriter:
        for group in dict.fromkeys(groups.values()):
            if len(group.nodes) == 1 and isinstance(group.last.op, Map):
                continue
            rewriter.replace_with_map(group.last, *group.fused())
            for node in group.nodes[1:]:
                rewriter.remove(node)


def fuse_post_ops(graph: Graph, unrounded: Types) -> None:
    """A Map becomes a post-op of a primitive whose result only it reads. The latest such primitive is tried first."""
    readers = graph.readers()
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            formula = formula_of(node)
            if formula is None or len(node.inputs) > MAX_INPUTS or len(formula.nodes()) > MAX_TERMS:
                continue
            if "s64" in _types_of([node]):  # post-ops take none
                continue
            for name in sorted(node.inputs, key=lambda name: -rewriter.position(node.inputs[name])):
                if _fuse_post_op(rewriter, readers, node, name, unrounded):
                    break


def _fuse_post_op(rewriter: Rewriter, readers: Readers, node: Node, fed: str, unrounded: Types) -> bool:
    """Fuse the Map `node` into the producer of its input `fed`, and return whether that was possible."""
    x = node.inputs[fed]
    producer = rewriter.maker(x)
    if producer is None or readers[x] != [node] or not _takes_post_op(producer, x):
        return False
    keeps_type = x.desc == node.result.desc and _may_skip_store(producer, [node], unrounded)
    if not keeps_type and not _requantizes(producer, node):
        return False

    # The Map moves up to the producer if its other inputs are ready there. Otherwise the producer moves down, which
    # one with more outputs cannot, since those may be read in between.
    others = {name: value for name, value in node.inputs.items() if name != fed}
    moves_up = all(rewriter.position(value) < rewriter.position(x) for value in others.values())
    if not moves_up and len(producer.outputs) > 1:
        return False
    stays, goes = (producer, node) if moves_up else (node, producer)
    rewriter.remove(goes)
    with rewriter.replacing(stays, producer.scope):
        is_copy = known_formula(node).op == "variable" and x.dtype == node.result.dtype
        formula = known_formula(node).substitute(**{fed: e.variable("value") if is_copy else _as_stored(x.dtype)})
        fused = _add_with_post_op(rewriter.graph, producer, formula, others, node.result.dtype)
        for name, value in fused.outputs.items():
            rewriter.redefine(node.result if name == "dst" else producer.outputs[name], value)
    return True


def _takes_post_op(node: Node, value: Value) -> bool:
    """Whether one more post-op on the node would act on `value` as a separate operation does."""
    attr = node.attr
    is_quantized = "dst" in attr.scales or "dst" in attr.zero_points  # those apply after the post-ops
    has_room = node.op.takes_post_ops and len(attr.post_ops) < MAX_POST_OPS
    return has_room and not is_quantized and node.outputs.get("dst") is value and formula_of(node) is None


def _requantizes(producer: Node, reader: Node) -> bool:
    """Whether the producer is an integer product whose result the reader takes as a post-op would, in any type."""
    if not is_integer_product(producer) or producer.result.dims != reader.result.dims or "f64" in _types_of([reader]):
        return False
    has_plain_sums = producer.result.dtype == "s32" and not producer.attr.post_ops and not producer.attr.scales
    is_followed = has_plain_sums or producer.result.dtype in ("f32", "u8")
    return is_followed and reader.result.dtype in ("f32", "f16", "bf16", "s8", "u8")


def _as_stored(dtype: str) -> Expr:
    """What a post-op takes in place of a result of this type. A u8 is rounded as its store would, NaN to 0."""
    value = e.variable("value")
    if dtype != "u8":
        return value
    positive = e.where(value > 0, value, 0)
    shifted = e.call("to_f32", e.where(positive < 255, positive, 255) + 2**23)  # which leaves no bits for a fraction
    return shifted - 2**23


def _add_with_post_op(graph: Graph, producer: Node, formula: Expr, operands: Mapping[str, Value], dtype: str) -> Node:
    """Append the producer again, with a formula over "value" and `operands` as its last post-op."""
    op = producer.op
    if producer.outputs["dst"].dtype != dtype:
        op = op.with_tensors({"dst": MemoryDesc(producer.result.desc.dims, dtype, "any")})
    if formula.op == "variable":
        return graph.add(op, producer.inputs, producer.attr)
    descs = {}
    for name, value in operands.items():
        is_full_size = value.size == producer.outputs["dst"].size
        descs[name] = value.desc.with_layout("any") if is_full_size else value.desc
    post_ops = producer.attr.post_ops
    attr = replace(producer.attr, post_ops=[*post_ops, PostFormula(formula, **descs)])
    added_inputs = {f"post_op_{len(post_ops)}_{name}": value for name, value in operands.items()}
    return graph.add(op, {**producer.inputs, **added_inputs}, attr)


def order_inputs(graph: Graph) -> None:
    """A Map runs in place only on its first input. Put first the state that it updates, or else a dying temporary."""
    readers = graph.readers()
    state_replaced_by = {value: graph.states[name] for name, value in graph.updates.items()}
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            formula = formula_of(node)
            if formula is None:
                continue
            dying = [x for x in node.inputs.values() if x.desc == node.result.desc and readers[x][-1] is node]
            state = [x for x in dying if x is state_replaced_by.get(node.result)]
            first = state or [x for x in dying if rewriter.maker(x) is not None]
            names = sorted(node.inputs, key=lambda name: node.inputs[name] not in first)
            if names != list(node.inputs):
                rewriter.replace_with_map(node, formula, {name: node.inputs[name] for name in names})


def _may_skip_store(node: Node, readers: Sequence[Node | None], unrounded: Types) -> bool:
    """Whether the readers compute the same, but for the last bit, from a result that is not rounded to its type."""
    reading_nodes = [reader for reader in readers if reader is not None]
    own_types = _types_of([node])
    later_types = _types_of(reading_nodes)
    if "f64" in own_types | later_types:
        return own_types | later_types == {"f64"}
    if node.result.dtype == "f32" or _gives_truth_value(node):
        return True
    if node.result.dtype in unrounded and node.result.dtype in {x.dtype for x in node.inputs.values()}:
        return True  # it is arithmetic in its type, and no conversion to it
    # A ReLU gives the same whether it comes before rounding or after.
    return node.result.dtype in ("f16", "bf16") and all(map(is_relu, reading_nodes))


def _types_of(nodes: Sequence[Node]) -> set[str]:
    return {value.dtype for node in nodes for value in (*node.inputs.values(), node.result)}


def _gives_truth_value(node: Node) -> bool:
    formula = formula_of(node)
    return formula is not None and is_truth_value(formula)
