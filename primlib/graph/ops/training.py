"""Cross-entropy, and the backward operations, for frameworks that differentiate by themselves."""

from __future__ import annotations

from typing import Any

from primlib.dtypes import INTEGERS
from primlib.errors import InvalidArgument, check_int
from primlib.graph.ir import Value, operands
from primlib.graph.ops.elementwise import Operand, as_indices, astype, equal, where
from primlib.graph.ops.layers import apply, apply_kind
from primlib.graph.ops.shapes import check_axis, reshape, with_rank
from primlib.layout import MemoryDesc
from primlib.primitives.attention import AttentionBackward
from primlib.primitives.axis import with_size
from primlib.primitives.cross_entropy import CrossEntropyBackward, CrossEntropyForward
from primlib.primitives.gather import GatherBackward


def cross_entropy(logits: Operand, labels: Operand, weights: Operand | None = None, **options: Any) -> Value:
    """The loss of logits against integer labels, which lack the axis of the classes. A reduced loss is a scalar."""
    logits, labels = operands(logits, labels)
    options, in_rank = _with_class_axis(logits, labels, options)
    loss = apply_kind(CrossEntropyForward, options, src=logits, labels=in_rank, weights=weights)["dst"]
    return reshape(loss, labels.dims if options.get("reduction") == "none" else ())


def cross_entropy_backward(
    dy: Operand, logits: Operand, labels: Operand, weights: Operand | None = None, **options: Any
) -> Value:
    """The gradient of the logits, given `dy` for the result of `cross_entropy`."""
    dy, logits, labels = operands(dy, logits, labels)
    options, in_rank = _with_class_axis(logits, labels, options)
    dy = reshape(dy, in_rank.dims if options.get("reduction") == "none" else [1] * logits.ndim)
    tensors = {"src": logits, "labels": in_rank, "weights": weights, "diff_dst": dy}
    return apply_kind(CrossEntropyBackward, options, **tensors)["diff_src"]


def _with_class_axis(logits: Value, labels: Value, options: dict[str, Any]) -> tuple[dict[str, Any], Value]:
    """The options with their axis, which is 1 unless the logits are a vector, and the labels with that axis added."""
    axis = check_axis(options.get("axis", min(1, logits.ndim - 1)), logits)
    needed = logits.dims[:axis] + logits.dims[axis + 1 :]
    if labels.dims != needed:
        raise InvalidArgument(f"labels has dims {labels.dims}; logits {logits.dims} with axis {axis} need {needed}")
    return options | {"axis": axis}, reshape(as_indices("labels", labels), with_size(logits.dims, axis, 1))


def attention_backward(
    dy: Operand,
    query: Operand,
    key: Operand,
    value: Operand,
    out: Operand,
    mask: Operand | None = None,
    *,
    seed: Value | None = None,
    mask_gradient: bool = False,
    **options: Any,
) -> tuple[Value, ...]:
    """The gradients of query, key and value, and if asked that of the mask, given the `out` of `attention` and its dy.

    Dropout needs the forward operation's `seed`, as a value, and its `sequence`.
    """
    given = {"query": query, "key": key, "value": value, "dst": out, "diff_dst": dy, "mask": mask}
    given["state"] = seed if options.get("dropout") and isinstance(seed, Value) else None
    present = {name: tensor for name, tensor in given.items() if tensor is not None}
    inputs = dict(zip(present, operands(*present.values())))
    given_mask = inputs.get("mask")
    if given_mask is not None:
        inputs["mask"] = with_rank(given_mask, inputs["query"].ndim)
    if not mask_gradient:
        return tuple(apply_kind(AttentionBackward, options, **inputs).values())
    if given_mask is None or given_mask.dtype in INTEGERS:
        raise InvalidArgument(f"mask is {given_mask}; mask_gradient needs a mask of floats")

    scores = (*inputs["query"].dims[:-1], inputs["key"].dims[-2])
    unrounded = MemoryDesc(scores, "f64" if given_mask.dtype == "f64" else "f32")
    *others, diff_scores = apply_kind(AttentionBackward, options | {"diff_mask": unrounded}, **inputs).values()
    summed = [axis for axis, size in enumerate(inputs["mask"].dims) if size != scores[axis]]
    diff_mask = diff_scores.sum(summed, keepdims=True) if summed else diff_scores
    return (*others, astype(reshape(diff_mask, given_mask.dims), given_mask.dtype))


def embedding_backward(dy: Operand, indices: Operand, rows: Any, *, padding_index: int | None = None) -> Value:
    """The gradient of a table of `rows` rows, given dy for `gather(table, indices)`. Its row `padding_index` is 0."""
    dy, indices = operands(dy, indices)
    if dy.dims[: indices.ndim] != indices.dims:
        raise InvalidArgument(f"dy has dims {dy.dims}; they must start with those of indices, {indices.dims}")
    indices = as_indices("indices", indices)
    if padding_index is not None:
        indices = where(equal(indices, check_int("padding_index", padding_index, 0)), -1, indices)
    row_dims = dy.dims[indices.ndim :]
    column = reshape(indices, [indices.size] + [1] * len(row_dims))
    op = GatherBackward(MemoryDesc((rows, *row_dims), dy.dtype), column.desc)
    return apply(op, indices=column, diff_dst=reshape(dy, [indices.size, *row_dims]))["diff_src"]
