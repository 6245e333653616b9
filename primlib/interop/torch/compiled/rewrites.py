"""Changes to a traced graph that save work. They come before it is split, so that less is saved for the backward pass.

Each puts an operator of the library "primlib" in place of ATen's. Such an operator has a rule like any other, and a
definition by ATen's own for the case that PyTorch has to run it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import primlib.graph as g
from primlib.graph import Value
from primlib.interop.torch.aten import attention, losses, windows
from primlib.interop.torch.aten.products import need_one_float_type
from primlib.interop.torch.aten.table import RULES, Call, Rule
from primlib.interop.torch.aten.types import torch, widened
from primlib.interop.torch.compiled import nodes as n
from primlib.interop.torch.compiled.nodes import Node
from primlib.interop.torch.compiled.placements import home_of
from primlib.interop.torch.compiled.sizes import expression_of

aten = torch.ops.aten
_LIBRARY = torch.library.Library("primlib", "FRAGMENT")
_FLASH = aten._scaled_dot_product_flash_attention_for_cpu.default
_FLASH_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default


def _define(schema: str, in_pytorch: Callable[..., Any], build: Callable[..., Any]) -> Any:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, in_pytorch, "CompositeExplicitAutograd")
    op = getattr(torch.ops.primlib, name).default
    RULES[op] = Rule(build, numbers=())
    return op


def simplify(module: Any) -> None:
    """Apply every rewrite to a GraphModule."""
    rewrites = {
        aten.max_pool2d_with_indices_backward.default: _drop_indices,
        _FLASH_BACKWARD: _drop_log_sum_exp,
        aten.native_batch_norm_backward.default: _drop_running_statistics,
        aten.nll_loss_forward.default: _fuse_cross_entropy,
        aten._log_softmax_backward_data.default: _fuse_cross_entropy_backward,
        aten.as_strided.default: _drop_same_strides,
    }
    for node in list(module.graph.nodes):
        if node.target in rewrites:
            rewrites[node.target](node)
        if torch.Tag.nondeterministic_seeded in _tags(node.target):
            _save_draw(node)
    module.graph.eliminate_dead_code()
    module.recompile()


def _become(node: Node, op: Any, *args: Any) -> None:
    node.target = op
    node.args = args


def _drop_same_strides(node: Node) -> None:
    """A global average of a channels-last image is given other strides on its dims of size 1, which moves nothing."""
    x = n.traced(node.args[0])
    result = n.traced(node)

    def placement(tensor: Any) -> list[Any]:
        pairs = zip(map(expression_of, tensor.shape), map(expression_of, tensor.stride()))
        return [expression_of(tensor.storage_offset()), *(1 if size == 1 else (size, stride) for size, stride in pairs)]

    if placement(x) == placement(result):
        _become(node, aten.alias.default, node.args[0])
        node.kwargs = {}


def _save_draw(node: Node) -> None:
    """Activation checkpointing would draw again from a saved generator. Saving what was drawn keeps a program whole."""
    for each in [node, *filter(n.is_item, node.users)]:
        each.meta.pop("recompute", None)


# Gradients that do without something that ATen saves for them


def _drop_running_statistics(node: Node) -> None:
    """In training, batch norm's gradients take the running statistics and do not read them."""
    is_training = node.args[7]
    if is_training:
        node.args = (*node.args[:3], None, None, *node.args[5:])


def _max_pool_backward(dy: Any, x: Any, *window: Any) -> Any:
    return aten.max_pool2d_with_indices_backward(dy, x, *window, aten.max_pool2d_with_indices(x, *window)[1])


MAX_POOL_BACKWARD = _define(
    "max_pool2d_backward(Tensor dy, Tensor x, int[] kernel, int[] stride, int[] padding, int[] dilation, bool ceil)"
    " -> Tensor",
    _max_pool_backward,
    lambda *arguments: windows.max_pool_backward(2, *arguments),
)


def _drop_indices(node: Node) -> None:
    _become(node, MAX_POOL_BACKWARD, *node.args[:-1])


def _attention_backward(dy: Any, query: Any, key: Any, value: Any, result: Any, *flags: Any, **options: Any) -> Any:
    _, log_sum_exp = _FLASH(query, key, value, *flags, **options)
    return _FLASH_BACKWARD(dy, query, key, value, result, log_sum_exp, *flags, **options)


def _build_attention_backward(call: Call, *given: Any, **options: Any) -> list[Value]:
    with_no_log_sum_exp: list[Any] = [*given[:5], None, *given[5:]]
    return attention.attention_backward(call, *with_no_log_sum_exp, **options)


ATTENTION_BACKWARD = _define(
    "attention_backward_from_result(Tensor dy, Tensor query, Tensor key, Tensor value, Tensor result, float dropout_p,"
    " bool is_causal, *, Tensor? attn_mask=None, float? scale=None) -> (Tensor, Tensor, Tensor)",
    _attention_backward,
    _build_attention_backward,
)


def _drop_log_sum_exp(node: Node) -> None:
    _become(node, ATTENTION_BACKWARD, *node.args[:5], *node.args[6:])


# Cross-entropy, which ATen computes as a log-softmax and then a negative log-likelihood


def _cross_entropy(logits: Any, *loss: Any) -> Any:
    return aten.nll_loss_forward(logits.log_softmax(1), *loss)[0]


def _cross_entropy_backward(dy: Any, logits: Any, *loss: Any) -> Any:
    logs = logits.log_softmax(1)
    slopes = aten.nll_loss_backward(dy, logs, *loss, aten.nll_loss_forward(logs, *loss)[1])
    return aten._log_softmax_backward_data(slopes, logs, 1, logits.dtype)


def _loss_options(logits: Value, weight: Value | None, reduction: int, ignore_index: int) -> dict[str, Any]:
    need_one_float_type(logits, weight)
    weights = None if weight is None else widened(weight)
    return {"weights": weights, "reduction": losses.REDUCTIONS[reduction], "ignore_index": ignore_index}


def _build_cross_entropy(call: Call, logits: Value, labels: Value, weight: Any, reduction: int, ignored: int) -> Value:
    losses.check_labels(call, labels, logits.dims[1], ignored)
    return g.cross_entropy(logits, labels, **_loss_options(logits, weight, reduction, ignored))


def _build_cross_entropy_backward(call: Call, dy: Value, logits: Value, labels: Value, *loss: Any) -> Value:
    return g.cross_entropy_backward(dy, logits, labels, **_loss_options(logits, *loss))


_LOSS = "Tensor logits, Tensor labels, Tensor? weight, int reduction, SymInt ignore_index"
CROSS_ENTROPY = _define(f"cross_entropy({_LOSS}) -> Tensor", _cross_entropy, _build_cross_entropy)
CROSS_ENTROPY_BACKWARD = _define(
    f"cross_entropy_backward(Tensor dy, {_LOSS}) -> Tensor", _cross_entropy_backward, _build_cross_entropy_backward
)


def _logits_of(logs: Node) -> Node | None:
    """The matrix whose rows the node is the log-softmax of, if it is that."""
    while logs.target in (aten.detach.default, aten.alias.default):
        logs = logs.args[0]
    is_of_rows = logs.target is aten._log_softmax.default and n.traced(logs).ndim == 2 and logs.args[1:] in _ROWS
    return logs.args[0] if is_of_rows else None


_ROWS = ((1, False), (-1, False))  # the other arguments of a log-softmax along them


def _fuse_cross_entropy(node: Node) -> None:
    logits = _logits_of(node.args[0])
    if logits is not None:
        for loss in [item for item in node.users if item.args[1] == 0]:
            _become(loss, CROSS_ENTROPY, logits, *node.args[1:])


def _fuse_cross_entropy_backward(node: Node) -> None:
    slopes, logs = node.args[:2]
    logits = _logits_of(logs)
    if logits is not None and slopes.target is aten.nll_loss_backward.default and _logits_of(slopes.args[1]) is logits:
        _become(node, CROSS_ENTROPY_BACKWARD, slopes.args[0], logits, *slopes.args[2:6])


# Random numbers on a CPU


def for_device(decompositions: Mapping[Any, Any], inputs: Sequence[Any]) -> dict[Any, Any]:
    """The decompositions for a graph of these inputs. On a CPU they leave the draws as eager mode makes them."""
    if home_of(x for x in inputs if isinstance(x, torch.Tensor)).type != "cpu":
        return dict(decompositions)
    kept = {op: rule for op, rule in decompositions.items() if torch.Tag.nondeterministic_seeded not in _tags(op)}
    return kept | {aten.native_dropout.default: _dropout}


def _tags(op: Any) -> Sequence[Any]:
    return getattr(op, "tags", ())


def _dropout(x: Any, p: float, train: bool | None) -> Any:
    """Dropout with a mask that does not depend on x, so that all the masks are drawn before the program starts."""
    if train is False or not 0 < p < 1 or not x.is_floating_point():
        return NotImplemented
    order = x.dim_order()  # eager mode draws in the order in which the elements lie
    drawn = aten.bernoulli.p(torch.empty([x.shape[dim] for dim in order], dtype=torch.bool, device=x.device), 1 - p)
    is_kept = drawn.permute([order.index(dim) for dim in range(x.ndim)])
    return aten.native_dropout_backward(x, is_kept, 1 / (1 - p)), is_kept
