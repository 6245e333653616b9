"""Reverse-mode gradients. They are more nodes of the same graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import primlib.graph as ops
from primlib import expr as e
from primlib.attr import Attr
from primlib.derivative import derivative
from primlib.dtypes import DTYPES
from primlib.errors import InvalidArgument, Unimplemented
from primlib.formulas import ELTWISE, USE_DST
from primlib.graph.ir import Node, Value, graph_of
from primlib.graph.ops.elementwise import add_map, formula_of, is_relu, known_formula
from primlib.graph.views import Reshape, Slice, Transpose, Update
from primlib.op import Op
from primlib.primitives.concat import Concat
from primlib.primitives.eltwise import EltwiseForward
from primlib.primitives.matmul import Matmul
from primlib.primitives.pad import Pad
from primlib.primitives.pool import PoolForward
from primlib.primitives.reduction import Reduction

Gradients = dict[str, Value]  # by the name of the input; each may have more elements, or another type, than that has
BACKWARD = "backward:"  # a gradient's scope is this, and then the scope of the node that it reverses


def gradients(y: Value, xs: Sequence[Value], dy: Value | None = None) -> list[Value]:
    """The gradient of y with respect to each of `xs`. Unless y is one number, `dy` weighs its elements."""
    graph = graph_of([y])
    if not isinstance(xs, (list, tuple)):
        raise InvalidArgument(f"xs is {xs!r}; it must be a list of values")
    for name, value in [("y", y), *(("one of xs", x) for x in xs)]:
        if not _is_float(graph.own(name, value)):
            raise InvalidArgument(f"{name} is {value}; gradients need a floating-point type")
    if y.size != 1 if dy is None else graph.own("dy", dy).dims != y.dims:
        raise InvalidArgument(f"y is {y} and dy is {dy}; y needs one element, or a dy of its dims")
    targets, varying, count, scope = set(xs), set(xs), len(graph.nodes), graph._scope
    for node in graph.nodes:
        if not varying.isdisjoint(node.inputs.values()):
            varying.update(filter(_is_float, node.outputs.values()))
    rectified = {n.result: x for n in graph.nodes if is_relu(n) and n.result not in targets for x in n.inputs.values()}
    found = {y: ops.fill(graph, y.dims, 1, y.dtype) if dy is None else dy.astype(y.dtype)}
    try:
        for number in reversed(range(count)):
            node = graph.nodes[number]
            needed = [name for name, value in node.inputs.items() if value in varying]
            if needed and any(value in found for value in node.outputs.values()):
                graph._scope = BACKWARD + node.scope
                node = graph.nodes[number] = _for_training(node)
                for x, part in _reverse(node, _incoming(node, found), needed, rectified):
                    found[x] = found[x] + part if x in found else part
    finally:
        graph._scope = scope
    return [found[x] if x in found else ops.fill(graph, x.dims, 0, x.dtype) for x in xs]


def _is_float(value: Value) -> bool:
    return DTYPES[value.dtype].is_float


def _fitted(gradient: Value, x: Value) -> Value:
    """Summed over the dims along which x was broadcast."""
    if gradient.size != x.size or not x.size:
        axes = [axis for axis, size in enumerate(x.desc.dims) if size != gradient.desc.dims[axis]]
        gradient = gradient.sum(axes, keepdims=True)
    return gradient.reshape(x.dims).astype(x.dtype)


def _for_training(node: Node) -> Node:
    """The node, with the outputs that its backward op reads."""
    if node.op.parameters.get("training", True):
        return node
    op, graph = replace(node.op, training=True), node.result.graph  # type: ignore[call-arg]
    added = {out.name: op.descs[out.name] for out in op.outputs if out.name not in node.outputs}
    outputs = {name: Value(graph, desc.dims, desc.dtype) for name, desc in added.items()}
    return replace(node, op=op, outputs={**node.outputs, **outputs}) if added else node


def _incoming(node: Node, found: dict[Value, Value]) -> Value:
    """The gradient of the node's result, if the node can pass one on."""
    kind = type(node.op).__name__
    if node.attr.changes_values:
        raise Unimplemented(f"{kind} has post-ops, scales or zero points; gradients need them as separate operations")
    if semiring := node.op.parameters.get("semiring"):
        raise Unimplemented(f"semiring is {semiring}; gradients need the ordinary sum of products")
    if others := [name for name, value in node.outputs.items() if value in found and value is not node.result]:
        raise Unimplemented(f"a gradient reaches the output {others[0]} of {kind}; only its first has one")
    return found[node.result]


def _reverse(node: Node, dy: Value, needed: list[str], rectified: dict[Value, Value]) -> list[tuple[Value, Value]]:
    """Values that the node depends on, each with a part of its gradient. `rectified` maps ReLUs' results to sources."""
    op, inputs = node.op, node.inputs
    if isinstance(op, PoolForward) and op.algorithm == "max" and inputs["src"] in rectified:
        # The ReLU's mask is applied to the few winners instead, so that its large result need not be kept.
        dy, inputs = ops.where(node.result <= 0, 0, dy), {"src": rectified[inputs["src"]]}
    rule = _RULES.get(type(op), _by_backward_op if formula_of(node) is None else _by_formula)
    parts = rule(op, node, dy, needed)
    return [(inputs[name], _fitted(parts[name], inputs[name])) for name in needed if name in parts]


def _by_formula(op: Op, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    formula, parts = known_formula(node), {}
    for name in needed:
        if (change := derivative(formula, e.variable(name), e.variable("dy"))) is not None:
            x = node.inputs[name]
            is_summed = x.size != dy.size and x.dtype != "f64"
            like = Value(dy.graph, dy.dims, "f32" if is_summed else x.dtype)
            parts[name] = add_map(change, {"dy": dy, **node.inputs}, like)
    return parts


def _by_backward_op(op: Op, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    """The arguments of a backward op are named as the forward op's, or are `diff_` and such a name."""
    known, parts = {**node.inputs, **node.outputs, "diff_dst": dy}, dict[str, Value]()
    for kind, names in (("weights", {"weights", "bias", "scale", "shift"}), ("data", set(needed))):
        if names & set(needed) - parts.keys():
            if type(op).backward is Op.backward:
                break
            back = op.backward(kind)
            written = {output.name for output in back.outputs}
            inputs = {name: known[name] for name in back.descs if name not in written}
            outputs = dy.graph.add(back, inputs, Attr(fpmath=node.attr.fpmath)).outputs
            parts |= {name.removeprefix("diff_"): value for name, value in outputs.items()}
    if missing := [name for name in needed if name not in parts]:
        raise Unimplemented(f"{type(op).__name__} has no gradient for its {missing[0]}")
    return parts


def _eltwise(op: EltwiseForward, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    """From the result where that is possible, so that the source need not be stored."""
    if ELTWISE[op.algorithm].slope is None:
        return {}
    if op.algorithm + USE_DST in ELTWISE and op.alpha >= 0:
        op = replace(op, algorithm=op.algorithm + USE_DST)
    return _by_backward_op(op, node, dy, needed)


def _matmul(op: Matmul, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    a, b, attr = node.inputs["src"], node.inputs["weights"], Attr(fpmath=node.attr.fpmath)
    swap, parts = [*range(a.ndim - 2), -1, -2], {"bias": dy}
    if "src" in needed:
        parts["src"] = ops.matmul(dy, b.transpose(swap), attr=attr)
    if "weights" in needed and b.size and b.size == b.dims[-2] * b.dims[-1]:  # the batch is more rows of one product
        parts["weights"] = ops.matmul(a.reshape([-1, b.dims[-2]]).T, dy.reshape([-1, b.dims[-1]]), attr=attr)
    elif "weights" in needed:
        parts["weights"] = ops.matmul(a.transpose(swap), dy, attr=attr)
    return parts


def _reduction(op: Reduction, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    x, y = node.inputs["src"], node.result
    if op.algorithm in ("sum", "mean"):
        return {"src": ops.broadcast(dy if op.algorithm == "sum" else dy / op.count, x.dims)}
    if op.algorithm in ("max", "min"):  # ties share the gradient
        hits = ops.equal(x, y.astype(x.dtype))
        return {"src": ops.where(hits, dy / hits.sum(op.axes, keepdims=True), 0)}

    def reduced(value: Value, **changes: Any) -> Value:
        return ops.apply(replace(op, **changes), src=value)["dst"]

    if op.algorithm == "mul":  # the product of the others, without dividing by a zero
        is_zero = ops.equal(x, 0)
        factors = ops.where(is_zero, 1, x)
        return {"src": ops.where(is_zero.sum(op.axes, keepdims=True) > is_zero, 0, dy * reduced(factors) / factors)}
    outer = dy * op.p if "power" in op.algorithm else ops.where(y > 0, dy * y ** (1 - op.p), 0)
    if op.algorithm.endswith("max"):
        outer = ops.where(reduced(x, algorithm="norm_lp_power_p_sum", epsilon=0) < op.epsilon, 0, outer)
    return {"src": outer * ops.where(ops.equal(x, 0), 0, abs(x) ** (op.p - 1) * ops.where(x < 0, -1, 1))}


def _region(op: Slice) -> tuple[slice, ...]:
    axes = zip(op.starts, op.steps, op.dst.dims)
    return tuple(slice(start, start + count * step, step) for start, step, count in axes)


def _slice(op: Slice, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    return {"src": ops.update(ops.fill(dy.graph, op.src.dims, 0, dy.dtype), _region(op), dy)}


def _update(op: Update, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    dy, index = dy.reshape(op.dst.dims), _region(op.region)
    return {"src": ops.update(dy, index, 0), "patch": dy[index]}


def _pad(op: Pad, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    dy, steps = dy.reshape(op.dst.dims), tuple(slice(None, None, gap + 1) for gap in op.interior)
    return {"src": ops.flip(ops.pad(dy, [(-before, -after) for before, after in op.padding])[steps], op.flip)}


def _concat(op: Concat, node: Node, dy: Value, needed: Collection[str]) -> Gradients:
    parts, start = {}, 0
    for name, desc in op.sources.items():
        parts[name] = dy[(*[slice(None)] * op.axis, slice(start, start + desc.dims[op.axis]))]
        start += desc.dims[op.axis]
    return parts


_RULES: dict[type[Op], Callable[..., Gradients]] = {
    Concat: _concat,
    EltwiseForward: _eltwise,
    Matmul: _matmul,
    Pad: _pad,
    Reduction: _reduction,
    Reshape: lambda op, node, dy, needed: {"src": dy.reshape(op.src.dims)},
    Slice: _slice,
    Transpose: lambda op, node, dy, needed: {"src": dy.transpose(sorted(range(dy.ndim), key=op.order.__getitem__))},
    Update: _update,
}
