"""Reverse-mode automatic differentiation. The gradients are more nodes of the same graph.

The nodes are visited from the last to the first. Each has the gradient `dy` of its result by then, and its *rule* gives
the parts that this contributes to the gradients of its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from primlib import expr as e
from primlib.attr import Attr
from primlib.derivative import derivative
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented
from primlib.formulas import ELTWISE, USE_DST
from primlib.graph import methods  # noqa: F401 (the rules use the operators of values)
from primlib.graph.ir import Graph, Node, Value, graph_of
from primlib.graph.ops.elementwise import broadcast, equal, fill, where
from primlib.graph.ops.layers import apply, matmul
from primlib.graph.ops.maps import add_map, formula_of, is_relu, known_formula
from primlib.graph.ops.movement import flip, pad, scatter, taken_along, update_region
from primlib.graph.ops.reductions import cumsum
from primlib.graph.ops.shapes import swap_axes
from primlib.graph.views import ReshapeView, SliceView, TransposeView, Update
from primlib.layout import MemoryDesc
from primlib.op import Op
from primlib.primitives.attention import Attention
from primlib.primitives.concat import Concat
from primlib.primitives.cross_entropy import CrossEntropyForward
from primlib.primitives.eltwise import EltwiseForward
from primlib.primitives.gather import GatherBackward, Scatter
from primlib.primitives.matmul import Matmul
from primlib.primitives.pad import Pad
from primlib.primitives.pool import PoolForward
from primlib.primitives.reduction import Reduction
from primlib.primitives.rnn import RnnForward
from primlib.primitives.scan import CumulativeSum

# What a rule returns, by the name of the input. A part may have more elements than its input, or another type.
Gradients = dict[str, Value]
BACKWARD = "backward:"  # a gradient's scope is this, and then the scope of the node that it reverses
_WEIGHTS = {"weights", "bias", "scale", "shift"}  # the inputs whose gradients an op's backward("weights") gives


def gradients(y: Value, xs: Sequence[Value], dy: Value | None = None) -> list[Value]:
    """The gradient of y with respect to each of `xs`. Unless y is one number, `dy` weighs its elements."""
    graph = graph_of([y])
    _check_arguments(graph, y, xs, dy)
    dependent = _dependent_on(graph, xs)
    relu_sources = _relu_sources(graph, xs)
    transposes = _transposes(graph)
    forward_count = len(graph.nodes)
    found = {y: fill(graph, y.dims, 1, y.dtype) if dy is None else dy.astype(y.dtype)}
    for number in reversed(range(forward_count)):
        node = graph.nodes[number]
        needed = [name for name, value in node.inputs.items() if value in dependent]
        if not needed or not any(value in found for value in node.outputs.values()):
            continue
        node = graph.nodes[number] = _for_training(graph, node)
        with graph.absolute_scope(BACKWARD + node.scope):
            if isinstance(node.op, RnnForward):
                parts = _reverse_rnn(node, found, needed)
            else:
                parts = _reverse(node, _incoming(node, found), needed, relu_sources, transposes)
            for x, part in parts:
                found[x] = found[x] + part if x in found else part
    return [found[x] if x in found else fill(graph, x.dims, 0, x.dtype) for x in xs]


def _check_arguments(graph: Graph, y: Value, xs: Sequence[Value], dy: Value | None) -> None:
    if not isinstance(xs, (list, tuple)):
        raise InvalidArgument(f"xs is {xs!r}; it must be a list of values")
    for name, value in [("y", y), *(("one of xs", x) for x in xs)]:
        if not _is_float(graph.own(name, value)):
            raise InvalidArgument(f"{name} is {value}; gradients need a floating-point type")
    is_weighed = y.size == 1 if dy is None else graph.own("dy", dy).dims == y.dims
    if not is_weighed:
        raise InvalidArgument(f"y is {y} and dy is {dy}; y needs one element, or a dy of its dims")


def _is_float(value: Value) -> bool:
    return DTYPES[value.dtype].is_float


def _dependent_on(graph: Graph, xs: Sequence[Value]) -> set[Value]:
    """The `xs`, and the floating-point values that are computed from them."""
    dependent = set(xs)
    for node in graph.nodes:
        if not dependent.isdisjoint(node.inputs.values()):
            dependent.update(filter(_is_float, node.outputs.values()))
    return dependent


def _relu_sources(graph: Graph, xs: Sequence[Value]) -> dict[Value, Value]:
    """The source of each ReLU's result, unless the gradient of that result is itself asked for."""
    asked = set(xs)
    relus = [node for node in graph.nodes if is_relu(node) and node.result not in asked]
    return {node.result: next(iter(node.inputs.values())) for node in relus}


def _transposes(graph: Graph) -> set[Value]:
    """The results of transposes, also once they are reshaped or converted."""
    found: set[Value] = set()
    for node in graph.nodes:
        keeps_layout = isinstance(node.op, ReshapeView) or formula_of(node) is not None
        if isinstance(node.op, TransposeView) or (keeps_layout and not found.isdisjoint(node.inputs.values())):
            found.add(node.result)
    return found


def _for_training(graph: Graph, node: Node) -> Node:
    """The node, with the further outputs that its backward op reads, such as a workspace or statistics."""
    if node.op.parameters.get("training", True):
        return node
    trained = graph.make_node(replace(node.op, training=True), node.inputs, node.attr)  # type: ignore[call-arg]
    if trained.outputs.keys() == node.outputs.keys():
        return node
    return replace(trained, outputs={**trained.outputs, **node.outputs}, scope=node.scope)


def _incoming(node: Node, found: dict[Value, Value]) -> Value:
    """The gradient of the node's result, if the node can pass one on."""
    kind = type(node.op).__name__
    if node.attr.changes_values:
        raise Unimplemented(f"{kind} has post-ops, scales or zero points; gradients need them as separate operations")
    semiring = node.op.parameters.get("semiring")
    if semiring:
        raise Unimplemented(f"semiring is {semiring}; gradients need the ordinary sum of products")
    for name, value in node.outputs.items():
        if value in found and value is not node.result:
            raise Unimplemented(f"a gradient reaches the output {name} of {kind}; only its first has one")
    return found[node.result]


def _reverse(
    node: Node, dy: Value, needed: list[str], relu_sources: dict[Value, Value], transposes: set[Value]
) -> list[tuple[Value, Value]]:
    """Values that the node depends on, each with a part of its gradient. `needed` names the inputs that matter."""
    op = node.op
    inputs = node.inputs
    if isinstance(op, PoolForward) and op.algorithm == "max" and inputs["src"] in relu_sources:
        # The ReLU's mask is applied to the few winners instead, so that its large result need not be kept.
        dy = where(node.result <= 0, 0, dy)
        inputs = {"src": relu_sources[inputs["src"]]}
    general_rule = _by_backward_op if formula_of(node) is None else _by_formula
    if isinstance(op, Matmul):
        parts = _matmul(op, node, dy, needed, inputs["weights"] in transposes)
    else:
        parts = _RULES.get(type(op), general_rule)(op, node, dy, needed)
    return [(inputs[name], _fitted(parts[name], inputs[name])) for name in needed if name in parts]


def _reverse_rnn(node: Node, found: dict[Value, Value], needed: list[str]) -> list[tuple[Value, Value]]:
    """As `_reverse`, for a recurrent layer, whose last states pass gradients on as its first output does."""
    incoming = {f"diff_{name}": found.get(value) for name, value in node.outputs.items() if name != "workspace"}
    if incoming["diff_dst_layer"] is None:
        incoming["diff_dst_layer"] = fill(node.result.graph, node.result.dims, 0, node.result.dtype)
    absent: dict[str, Any] = {name: None for name, value in incoming.items() if value is None}
    given = {name: value for name, value in incoming.items() if value is not None}
    parts = _apply_backward(node.op.backward("data").with_tensors(absent), node, **given)
    return [(node.inputs[name], parts[name]) for name in needed]


def _fitted(gradient: Value, x: Value) -> Value:
    """The gradient in the dims and the type of x. It is summed over the dims along which x was broadcast."""
    if gradient.size != x.size or x.size == 0:
        axes = [axis for axis, size in enumerate(x.desc.dims) if size != gradient.desc.dims[axis]]
        gradient = gradient.sum(axes, keepdims=True)
    return gradient.reshape(x.dims).astype(x.dtype)


def _by_formula(op: Op, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    """The rule for an elementwise node: its formula is differentiated symbolically."""
    parts = {}
    for name in needed:
        change = derivative(known_formula(node), e.variable(name), e.variable("dy"))
        if change is None:
            continue
        x = node.inputs[name]
        is_summed_in_f32 = x.size != dy.size and x.dtype != "f64"
        like = Value(dy.graph, dy.dims, "f32" if is_summed_in_f32 else x.dtype)
        parts[name] = add_map(change, {"dy": dy, **node.inputs}, like)
    return parts


def _by_backward_op(op: Op, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    """The rule for a primitive that has backward ones. That of a norm's weights gives the data's gradient as well."""
    parts: Gradients = {}
    if type(op).backward is not Op.backward:
        if not _WEIGHTS.isdisjoint(needed):
            parts |= _apply_backward(op.backward("weights"), node, diff_dst=dy)
        if any(name not in parts for name in needed):
            parts |= _apply_backward(op.backward("data"), node, diff_dst=dy)
    for name in needed:
        if name not in parts:
            raise Unimplemented(f"{type(op).__name__} has no gradient for its {name}")
    return parts


def _apply_backward(backward: Op, node: Node, **incoming: Value) -> Gradients:
    """Add a backward op. Its arguments are named as those of the forward node, or `diff_` and such a name."""
    known = {**node.inputs, **node.outputs, **incoming}
    written = {output.name for output in backward.outputs}
    inputs = {name: known[name] for name in backward.descs if name not in written}
    outputs = apply(backward, Attr(fpmath=node.attr.fpmath), **inputs)
    return {name.removeprefix("diff_"): value for name, value in outputs.items()}


def _eltwise(op: EltwiseForward, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    """The slope comes from the result where that is possible, so that the source need not be stored."""
    if ELTWISE[op.algorithm].slope is None:
        return {}
    if op.algorithm + USE_DST in ELTWISE and op.alpha >= 0:
        op = replace(op, algorithm=op.algorithm + USE_DST)
    return _by_backward_op(op, node, dy, needed)


def _matmul(op: Matmul, node: Node, dy: Value, needed: Collection[str], is_transposed: bool) -> Gradients:
    """If the weights are a transpose, their gradient is one too, so that it lies in memory as they do."""
    a = node.inputs["src"]
    b = node.inputs["weights"]
    attr = Attr(fpmath=node.attr.fpmath)
    parts = {"bias": dy}
    if "src" in needed:
        parts["src"] = matmul(dy, swap_axes(b, -1, -2), attr=attr)
    if "weights" in needed:
        rows, columns = b.dims[-2:]
        if b.size == 0 or b.size != rows * columns:
            parts["weights"] = matmul(swap_axes(a, -1, -2), dy, attr=attr)
            return parts
        a, dy = a.reshape([-1, rows]), dy.reshape([-1, columns])  # one matrix serves the batch, which is just more rows
        parts["weights"] = matmul(dy.T, a, attr=attr).T if is_transposed else matmul(a.T, dy, attr=attr)
    return parts


def _attention(op: Attention, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    backward = op.backward("data")
    if "mask" in needed:
        unrounded = "f64" if node.inputs["mask"].dtype == "f64" else "f32"
        backward = backward.with_tensors({"diff_mask": MemoryDesc(op.score_dims, unrounded)})
    return _apply_backward(backward, node, diff_dst=dy)


def _cross_entropy(op: CrossEntropyForward, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    if "weights" in needed:
        raise Unimplemented("CrossEntropyForward has no gradient for its weights")
    return _by_backward_op(op, node, dy, needed)


def _gather_backward(op: GatherBackward, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    return {"diff_dst": taken_along(dy, node.inputs["indices"], op.axis)}


def _scatter(op: Scatter, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    src, indices, updates = (node.inputs[name] for name in ("src", "indices", "updates"))

    def scattered(x: Value, terms: Value, algorithm: str) -> Value:
        return scatter(x, indices, terms, op.axis, algorithm)

    def gathered(x: Value) -> Value:
        return taken_along(x, indices, op.axis)

    if op.algorithm == "sum":
        return {"src": dy, "updates": gathered(dy)}
    if op.algorithm == "replace":  # of the updates with one index, only the last reaches the result
        numbers = cumsum(fill(dy.graph, indices.dims, 1, "s32"), op.axis)
        winners = scattered(fill(dy.graph, src.dims, 0, "s32"), numbers, "replace")
        return {"src": where(winners, 0, dy), "updates": where(equal(gathered(winners), numbers), gathered(dy), 0)}
    if op.algorithm in ("max", "min"):  # ties share the gradient
        src_hits = equal(src, node.result).astype(dy.dtype)
        update_hits = equal(updates, gathered(node.result)).astype(dy.dtype)
        shares = dy / scattered(src_hits, update_hits, "sum")
        return {"src": src_hits * shares, "updates": update_hits * gathered(shares)}
    # As in `_product_gradient`, the zeros are counted and left out of the product.
    src_zeros, update_zeros = (equal(x, 0).astype(dy.dtype) for x in (src, updates))
    zeros = scattered(src_zeros, update_zeros, "sum")
    product = dy * scattered(src + src_zeros, updates + update_zeros, "mul")
    return {
        "src": where(zeros > src_zeros, 0, product / (src + src_zeros)),
        "updates": where(gathered(zeros) > update_zeros, 0, gathered(product) / (updates + update_zeros)),
    }


def _reduction(op: Reduction, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    x = node.inputs["src"]
    if op.algorithm == "sum":
        return {"src": broadcast(dy, x.dims)}
    if op.algorithm == "mean" and isinstance(op.count, int):
        return {"src": broadcast(dy / op.count, x.dims)}
    if op.algorithm == "mean":  # a division by a symbolic count cannot fold, so it goes where it can fuse
        return {"src": broadcast(dy, x.dims) / op.count}
    if op.algorithm in ("max", "min"):  # ties share the gradient
        hits = equal(x, node.result.astype(x.dtype))
        return {"src": where(hits, dy / hits.sum(op.axes, keepdims=True), 0)}
    if op.algorithm == "mul":
        return {"src": _product_gradient(op, x, dy)}
    return {"src": _norm_gradient(op, x, node.result, dy)}


def _product_gradient(op: Reduction, x: Value, dy: Value) -> Value:
    """dy times the product of the other elements, found without dividing by a zero."""
    is_zero = equal(x, 0)
    factors = where(is_zero, 1, x)
    has_other_zero = is_zero.sum(op.axes, keepdims=True) > is_zero
    return where(has_other_zero, 0, dy * _reduced(op, factors) / factors)


def _norm_gradient(op: Reduction, x: Value, y: Value, dy: Value) -> Value:
    """The gradient of an Lp norm y of x, by the chain rule through the sum of |x|^p."""
    has_root = "power" not in op.algorithm
    outer = where(y > 0, dy * y ** (1 - op.p), 0) if has_root else dy * op.p
    if op.algorithm.endswith("max"):  # the sum is raised to epsilon, so below that it has no effect
        total = _reduced(op, x, algorithm="norm_lp_power_p_sum", epsilon=0)
        outer = where(total < op.epsilon, 0, outer)
    sign = where(x < 0, -1, 1)
    return outer * where(equal(x, 0), 0, abs(x) ** (op.p - 1) * sign)


def _reduced(op: Reduction, x: Value, **changes: Any) -> Value:
    return apply(replace(op, **changes), src=x)["dst"]


def _cumulative_sum(op: CumulativeSum, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    return {"src": cumsum(dy, op.axis, exclusive=op.exclusive, reverse=not op.reverse)}


def _reshape(op: ReshapeView, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    return {"src": dy.reshape(op.src.dims)}


def _transpose(op: TransposeView, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    inverse = [op.order.index(axis) for axis in range(dy.ndim)]
    return {"src": dy.transpose(inverse)}


def _slice(op: SliceView, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    zeros = fill(dy.graph, op.src.dims, 0, dy.dtype)
    return {"src": update_region(zeros, op, dy)}


def _update(op: Update, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    dy = dy.reshape(op.dst.dims)
    zeros = broadcast(dy.graph.constant(0, dy.dtype), op.patch.dims)
    return {"src": update_region(dy, op.region, zeros), "patch": _part(dy, op.starts, op.patch.dims, op.steps)}


def _pad(op: Pad, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    cropped = pad(dy.reshape(op.dst.dims), [(-before, -after) for before, after in op.padding])
    undilated = _part(cropped, [0] * cropped.ndim, op.src.dims, [gap + 1 for gap in op.interior])
    return {"src": flip(undilated, op.flip)}


def _concat(op: Concat, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    parts = {}
    starts = [0] * dy.ndim
    for name, desc in op.sources.items():
        parts[name] = _part(dy, starts, desc.dims, [1] * dy.ndim)
        starts[op.axis] += desc.dims[op.axis]
    return parts


def _part(x: Value, starts: Sequence[Any], dims: Sequence[Any], steps: Sequence[int]) -> Value:
    """The slice of x that has these dims."""
    region = SliceView(x.desc, MemoryDesc(dims, x.dtype), starts=starts, steps=steps)
    return x if region.is_whole else apply(region, src=x)["dst"]


_RULES: dict[type[Op], Callable[..., Gradients]] = {
    Attention: _attention,
    Concat: _concat,
    CrossEntropyForward: _cross_entropy,
    CumulativeSum: _cumulative_sum,
    EltwiseForward: _eltwise,
    GatherBackward: _gather_backward,
    Pad: _pad,
    Reduction: _reduction,
    ReshapeView: _reshape,
    Scatter: _scatter,
    SliceView: _slice,
    TransposeView: _transpose,
    Update: _update,
}
