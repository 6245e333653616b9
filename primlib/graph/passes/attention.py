"""Finds attention that is written out as several operations, and puts the primitive in its place. The pattern is:

products = query @ key^T                 a Matmul
scores = scale * products + mask         an optional Map, or else where(visible, scale * products, a huge negative)
weights = softmax(scores)                along the last axis, perhaps between reshapes
weights = where(isnan(weights), 0, ...)  an optional Map, which PyTorch's export adds
result = weights @ value                 a Matmul

The primitive never lets through a NaN that the written graph masks. A `where` becomes its mask of truth values, which
selects. Scores that are both selected and added to are left as they are written, because it has only one mask.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from primlib import expr as e
from primlib.dtypes import DTYPES
from primlib.expr import Expr
from primlib.graph.ir import Graph, Node, Value
from primlib.graph.ops import reductions
from primlib.graph.ops.elementwise import elementwise
from primlib.graph.ops.layers import apply
from primlib.graph.ops.maps import add_map, formula_of
from primlib.graph.ops.shapes import broadcast_dims, swap_axes
from primlib.graph.passes.fusion import MAX_TERMS
from primlib.graph.passes.matching import Matcher
from primlib.graph.passes.rewriter import Rewriter
from primlib.layout import MemoryDesc
from primlib.primitives.attention import Attention
from primlib.primitives.matmul import Matmul
from primlib.primitives.reduction import Reduction
from primlib.primitives.softmax import SoftmaxForward

SWAMPING = -1e30  # a score that is added to a number below this does not change it
MAX_SCALE = 1e9  # of a factor that becomes the primitive's scale, and of its inverse


class _Scoring(NamedTuple):
    """The scores, as `scale * products + mask`, or as `where(mask, scale * products, hiding)` if `hiding` is set."""

    scale: float
    mask: Expr | None
    hiding: float | None = None


class _FoundAttention(NamedTuple):
    query: Value
    transposed_key: Value
    scoring: _Scoring
    mask_inputs: Mapping[str, Value]  # the values that the variables of the mask name
    has_nan_guard: bool


def find_attention(graph: Graph) -> None:
    matcher = Matcher(graph)
    with Rewriter(graph) as rewriter:
        for node in graph.nodes:
            found = _match(matcher, node)
            if found is not None:
                with rewriter.replacing(node):
                    rewriter.redefine(node.result, _add_attention(found, node))


def _match(matcher: Matcher, last: Node) -> _FoundAttention | None:
    """The attention that ends with the node `last`, if there is one."""
    if matcher.maker(last.result, Matmul) is not last or "bias" in last.inputs:
        return None
    weights = _before_nan_guard(matcher, last.inputs["src"])
    has_nan_guard = weights is not last.inputs["src"]
    softmax = matcher.private_maker(matcher.before_reshapes(weights), SoftmaxForward)
    if softmax is None or softmax.op.parameters != {"algorithm": "softmax", "axis": softmax.result.desc.ndim - 1}:
        return None
    scores = matcher.before_reshapes(softmax.inputs["src"])
    formula, inputs = _formula_behind(matcher, scores)
    if scores.dims != weights.dims or len(formula.nodes()) > MAX_TERMS:
        return None

    for name, products in inputs.items():
        first = matcher.private_maker(products, Matmul)
        if first is None or "bias" in first.inputs or products.dims != scores.dims:
            continue
        scoring = _as_scoring(formula, e.variable(name))
        if scoring is not None and _suits_primitive(first, last, [scores, weights]):
            return _FoundAttention(first.inputs["src"], first.inputs["weights"], scoring, inputs, has_nan_guard)
    return None


def _before_nan_guard(matcher: Matcher, weights: Value) -> Value:
    """The weights ahead of a Map that turns NaN into 0."""
    guard = matcher.private_maker(weights)
    x = e.variable("src_0")
    is_nan = e.not_equal(x, x)
    spellings = (e.where(is_nan, 0, x), e.where(e.not_equal(is_nan, 0), 0, x))
    return guard.inputs["src_0"] if guard and formula_of(guard) in spellings else weights


def _formula_behind(matcher: Matcher, scores: Value) -> tuple[Expr, Mapping[str, Value]]:
    """The formula of the Map that computes the scores, and its inputs. Without such a Map, it is the identity."""
    node = matcher.private_maker(scores)
    formula = formula_of(node) if node else None
    if node is None or formula is None:
        return e.variable("scores"), {"scores": scores}
    return formula, node.inputs


def _suits_primitive(first: Node, last: Node, between: list[Value]) -> bool:
    """Whether everything has one floating-point type, and the two products' batch dims are as the primitive needs."""
    query = first.inputs["src"]
    transposed_key = first.inputs["weights"]
    value = last.inputs["weights"]
    types = {x.dtype for x in (query, transposed_key, value, first.result, last.result, *between)}
    batches_agree = transposed_key.dims[:-2] == value.dims[:-2] and query.dims[:-2] == last.result.dims[:-2]
    return batches_agree and types in ({"f32"}, {"f16"}, {"bf16"})


def _as_scoring(formula: Expr, products: Expr) -> _Scoring | None:
    """The formula as `scale * products + mask`, if it is that. It follows the one path down to the products."""
    if formula is products:
        return _Scoring(1.0, None)
    on_path = [position for position, arg in enumerate(formula.args) if products in arg.nodes()]
    if len(on_path) != 1:
        return None
    position = on_path[0]
    inner = _as_scoring(formula.args[position], products)
    if inner is None:
        return None
    if formula.op == "add" and inner.hiding is None:
        term = formula.args[1 - position]
        return _Scoring(inner.scale, term if inner.mask is None else inner.mask + term)
    if formula.op == "mul" or (formula.op == "div" and position == 0):
        return _scaled(inner, formula.args[1 - position], divides=formula.op == "div")
    if formula.op == "where" and position > 0:
        return _with_hidden_scores(inner, formula, position)
    return None


def _scaled(inner: _Scoring, factor: Expr, divides: bool) -> _Scoring | None:
    """The scores times or over a number. A mask that is added already would be scaled too, so there must be none."""
    if inner.mask is not None or factor.op != "constant" or not 1 / MAX_SCALE < abs(factor.number) < MAX_SCALE:
        return None
    return _Scoring(inner.scale * (1 / factor.number if divides else factor.number), None)


def _with_hidden_scores(inner: _Scoring, choice: Expr, position: int) -> _Scoring | None:
    """The scores after `choice`, a `where` that has them at `position`. Its other branch must swamp them."""
    condition, if_true, if_false = choice.args
    hiding = if_false if position == 1 else if_true
    if not (hiding.op == "constant" and hiding.number < SWAMPING):
        return None
    if inner.mask is not None and inner.hiding != hiding.number:
        return None
    visible = e.lift(condition) if position == 1 else e.lift(e.where(condition, 0, 1))
    return _Scoring(inner.scale, visible if inner.mask is None else e.lift(inner.mask & visible), hiding.number)


def _add_attention(found: _FoundAttention, last: Node) -> Value:
    query = found.query
    value = last.inputs["weights"]
    inputs = {"query": query, "key": swap_axes(found.transposed_key, -1, -2), "value": value}
    scale, mask, hiding = found.scoring
    if mask is not None:
        dims = broadcast_dims((1,) * query.ndim, *(found.mask_inputs[name].dims for name in mask.variables()))
        inputs["mask"] = add_map(mask, found.mask_inputs, Value(query.graph, dims, "f32" if hiding is None else "u8"))
    descs = {name: x.desc for name, x in inputs.items()}
    op = Attention(**descs, dst=last.result.desc, scale=scale)  # type: ignore[arg-type]
    result = apply(op, None, **inputs)["dst"]
    if hiding is not None and hiding >= DTYPES[query.dtype].lowest:
        result = _with_even_weights_where_hidden(result, inputs["mask"], value)
    return _with_zero_weights_where_nan(result, value) if found.has_nan_guard else result


def _with_even_weights_where_hidden(result: Value, visible: Value, value: Value) -> Value:
    """A query that sees no key has equal scores if a finite number hides them. It gets the mean of the values."""

    def chosen(result: Expr, sees_a_key: Expr, total: Expr, keys: Expr) -> Expr:
        return e.where(sees_a_key, result, total / e.maximum(keys, 1))

    sees_a_key = reductions.max(visible, -1, keepdims=True)
    return elementwise(chosen, result, sees_a_key, _sum_over_keys(value), value.dims[-2], dtype=result.dtype)


def _with_zero_weights_where_nan(result: Value, value: Value) -> Value:
    """A NaN in the result comes from the weights, which the guard makes 0, or from values that 0 times leaves NaN."""

    def chosen(result: Expr, total: Expr) -> Expr:
        return e.where(e.not_equal(result, result), total - total, result)

    return elementwise(chosen, result, _sum_over_keys(value), dtype=result.dtype)


def _sum_over_keys(value: Value) -> Value:
    """The sum of the values, in f32. It is finite unless one of them is not."""
    dst = MemoryDesc([*value.dims[:-2], 1, value.dims[-1]], "f32", "any")
    return apply(Reduction(value.desc, dst, algorithm="sum", axes=[value.ndim - 2]), src=value)["dst"]
