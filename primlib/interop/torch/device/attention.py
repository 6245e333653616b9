"""`scaled_dot_product_attention` on the attention primitive.

PyTorch chooses among its fused kernels in C++, and would give this device the formula, which stores all the scores. So
the device has two operators of its own, which `torch.compile` traces like any others.
"""

from __future__ import annotations

import math
from typing import Any

import primlib.graph as g
from primlib.graph import Value
from primlib.interop.torch.aten.table import RULES, Call, Rule
from primlib.interop.torch.aten.types import torch

_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_OPTIONS = "Tensor? mask, float dropout, bool causal, float? scale"
_TENSORS = "Tensor query, Tensor key, Tensor value"


def scaled_dot_product_attention(
    query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0, is_causal: bool = False, *,
    scale: float | None = None, enable_gqa: bool = False,
) -> Any:  # fmt: skip
    if not (_fits(query, key, value, enable_gqa) and _fits_mask(attn_mask, query, key, is_causal) and dropout_p < 1):
        formula = torch.ops.aten.scaled_dot_product_attention.default
        arguments = query, key, value, attn_mask, dropout_p, is_causal
        composite = torch._C.DispatchKey.CompositeImplicitAutograd
        return formula._op_dk(composite, *arguments, scale=scale, enable_gqa=enable_gqa)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -math.inf)
    return torch.ops.primlib.attention(query, key, value, attn_mask, dropout_p, is_causal, scale)[0]


def _fits(query: Any, key: Any, value: Any, has_groups: bool) -> bool:
    """Whether the primitive takes these tensors. The formula takes all others, and says what is wrong with them."""
    if not torch.backends.cuda.flash_sdp_enabled():  # the switch of `sdpa_kernel`, for every device
        return False
    if any(x.ndim != 4 or x.dtype != query.dtype or x.dtype not in _TYPES or 0 in x.shape for x in (query, key, value)):
        return False
    heads_agree = query.shape[1] % key.shape[1] == 0 if has_groups else query.shape[1] == key.shape[1]
    return heads_agree and key.shape[:3] == value.shape[:3] and query.shape[::3] == key.shape[::3]


def _fits_mask(mask: Any, query: Any, key: Any, is_causal: bool) -> bool:
    if mask is None:
        return True
    scores = (*query.shape[:3], key.shape[2])
    broadcasts = 2 <= mask.ndim <= 4 and all(size in (1, full) for size, full in zip(mask.shape[::-1], scores[::-1]))
    return broadcasts and mask.dtype in (torch.bool, query.dtype) and not mask.requires_grad and not is_causal


def _forward_rule(
    call: Call, query: Value, key: Value, value: Value, mask: Value | None, dropout: float, causal: bool, scale: Any
) -> tuple[Value, Value]:
    """The result, and the random state from which the backward pass draws the same dropout."""
    if not dropout:
        return g.attention(query, key, value, mask, causal=causal, scale=scale), g.fill(call.graph, (2,), 0, "s32")
    state = call.random_state()
    return g.attention(query, key, value, mask, causal=causal, scale=scale, dropout=dropout, seed=state), state


def _backward_rule(call: Call, gradient: Value, result: Value, state: Value, *arguments: Any) -> Any:
    query, key, value, mask, dropout, causal, scale = arguments
    options = {"dropout": dropout, "seed": state} if dropout else {}
    return g.attention_backward(gradient, query, key, value, result, mask, causal=causal, scale=scale, **options)


def _forward_shapes(query: Any, key: Any, value: Any, *_: Any) -> tuple[Any, Any]:
    batch, heads, length, _ = query.shape
    result = query.new_empty((batch, length, heads, value.shape[3])).transpose(1, 2)  # as PyTorch's kernels lay it out
    return result, query.new_empty(2, dtype=torch.int32)


def _backward_shapes(gradient: Any, result: Any, state: Any, *arguments: Any) -> tuple[Any, ...]:
    return tuple(torch.empty_like(x) for x in arguments[:3])


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
    ctx.save_for_backward(*output, *inputs[:4])
    ctx.options = inputs[4:]


def _differentiate(ctx: Any, gradient: Any, _: Any) -> tuple[Any, ...]:
    return *torch.ops.primlib.attention_backward(gradient, *ctx.saved_tensors, *ctx.options), None, None, None, None


def _refuse_second_derivative(*_: Any) -> None:
    raise RuntimeError("fused attention has no second derivative; run it under sdpa_kernel(SDPBackend.MATH)")


def define_operators() -> Any:
    """Define the two operators, and return their library."""
    library = torch.library.Library("primlib", "FRAGMENT")
    is_random = (torch.Tag.nondeterministic_seeded,)
    library.define(f"attention({_TENSORS}, {_OPTIONS}) -> (Tensor, Tensor)", tags=is_random)
    given = f"Tensor gradient, Tensor result, Tensor state, {_TENSORS}, {_OPTIONS}"
    library.define(f"attention_backward({given}) -> (Tensor, Tensor, Tensor)")
    forward, backward = torch.ops.primlib.attention.default, torch.ops.primlib.attention_backward.default
    torch.library.register_fake(forward, _forward_shapes, lib=library)
    torch.library.register_fake(backward, _backward_shapes, lib=library)
    torch.library.register_autograd(forward, _differentiate, setup_context=_save, lib=library)
    torch.library.register_autograd(backward, _refuse_second_derivative, lib=library)
    RULES[forward] = Rule(_forward_rule, ())
    RULES[backward] = Rule(_backward_rule, ())
    return library
