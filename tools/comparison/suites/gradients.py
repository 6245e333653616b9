"""The backward steps of a transformer, against the operators that PyTorch's autograd calls.

The sizes are those of distilgpt2 on 4 x 128 tokens, but for the attention of other models.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

import primlib as pl
from tools.comparison.sides import Side, primlib_side, random_inputs, tensors
from tools.comparison.suite import Contest, Problem, Suite, bench_problems

ATEN = torch.ops.aten
Desc = pl.MemoryDesc
TOKENS, WIDTH, HIDDEN, WORDS = 512, 768, 3072, 50257
ATTENTION = """
--attention --dir=BWD_D 8x12x128x64:8x12x128x64:8x12x128x64n"bert" 4x12x197x64:4x12x197x64:4x12x197x64n"vit"
--causal=true 4x12x128x64:4x12x128x64:4x12x128x64n"distilgpt2" 1x12x1024x64:1x12x1024x64:1x12x1024x64n"gpt2"
1x8x2048x128:1x2x2048x128:1x2x2048x128n"grouped"
"""


def attention(op: pl.AttentionBackward, engine: pl.Engine) -> Contest:
    """PyTorch's fused kernel is given the statistics of its forward pass, which primlib computes again."""
    inputs = random_inputs(op)
    theirs = tensors(inputs)
    factors = [theirs[name] for name in ("query", "key", "value")]
    dst, statistics = ATEN._scaled_dot_product_flash_attention_for_cpu(*factors, 0.0, bool(op.causal))
    inputs["dst"] = dst.numpy()
    backward = ATEN._scaled_dot_product_flash_attention_for_cpu_backward
    peer = Side("PyTorch", partial(backward, theirs["diff_dst"], *factors, dst, statistics, 0.0, bool(op.causal)))
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), [peer])


def cross_entropy(is_backward: bool, engine: pl.Engine) -> Contest:
    forward = pl.CrossEntropyForward(Desc((TOKENS, WORDS)), Desc((TOKENS, 1), "s64"))
    inputs = random_inputs(forward) | {"labels": _words()}
    theirs = tensors(inputs)
    logits = theirs["src"].requires_grad_(is_backward)

    def loss() -> torch.Tensor:
        return torch.nn.functional.cross_entropy(logits, theirs["labels"][:, 0]).reshape(1, 1)

    if not is_backward:
        return Contest(primlib_side(pl.PrimitiveDesc(engine, forward), inputs), [Side("PyTorch", loss)])
    with torch.enable_grad():
        peer = Side("PyTorch", partial(torch.autograd.grad, loss(), logits, retain_graph=True))
    inputs["diff_dst"] = np.ones((1, 1), np.float32)
    return Contest(primlib_side(pl.PrimitiveDesc(engine, forward.backward("data")), inputs), [peer])


def embedding(engine: pl.Engine) -> Contest:
    op = pl.GatherBackward(Desc((WORDS, WIDTH)), Desc((TOKENS, 1), "s64"))
    inputs = random_inputs(op) | {"indices": _words()}
    theirs = tensors(inputs)
    peer = partial(ATEN.embedding_dense_backward, theirs["diff_dst"], theirs["indices"][:, 0], WORDS, -1, False)
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), [Side("PyTorch", peer)])


def layer_norm(engine: pl.Engine) -> Contest:
    forward = pl.LayerNormForward(Desc((TOKENS, WIDTH)), scale=Desc((WIDTH,)), shift=Desc((WIDTH,)), training=True)
    op = forward.backward("weights")
    inputs = random_inputs(op)
    src, scale, diff_dst = (tensors(inputs)[name] for name in ("src", "scale", "diff_dst"))
    _, mean, inverse = ATEN.native_layer_norm(src, [WIDTH], scale, scale, forward.epsilon)
    inputs |= {"mean": inputs["src"].mean(1), "variance": inputs["src"].var(1)}
    peer = partial(ATEN.native_layer_norm_backward, diff_dst, src, [WIDTH], mean, inverse, scale, scale, [True] * 3)
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), [Side("PyTorch", peer)])


def gelu(algorithm: str, engine: pl.Engine) -> Contest:
    op = pl.EltwiseForward(Desc((TOKENS, HIDDEN)), algorithm=algorithm).backward("data")
    inputs = random_inputs(op)
    theirs = tensors(inputs)
    approximate = "tanh" if algorithm == "gelu_tanh" else "none"
    peer = partial(ATEN.gelu_backward, theirs["diff_dst"], theirs["src"], approximate=approximate)
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), [Side("PyTorch", peer)])


def bias(engine: pl.Engine) -> Contest:
    op = pl.Reduction(Desc((TOKENS, HIDDEN)), algorithm="sum", axes=0)
    inputs = random_inputs(op)
    peer = partial(torch.sum, tensors(inputs)["src"], 0, keepdim=True)
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs), [Side("PyTorch", peer)])


def product(m: int, k: int, n: int, layouts: tuple[str, str], dtype: str, engine: pl.Engine) -> Contest:
    """The weights change at each step, so no factor is packed ahead."""
    op = pl.Matmul(Desc((m, k), dtype, layouts[0]), Desc((k, n), dtype, layouts[1]), dst=Desc((m, n), dtype))
    inputs = random_inputs(op)
    kind, tolerance = (torch.bfloat16, 2**-7) if dtype == "bf16" else (torch.float32, Side.tolerance)
    a, b = (x if tag == "ab" else x.T.contiguous().T for x, tag in zip(tensors(inputs).values(), layouts))
    peer = Side("PyTorch", partial(torch.mm, a.to(kind), b.to(kind)))
    return Contest(primlib_side(pl.PrimitiveDesc(engine, op), inputs, tolerance), [peer])


def _words() -> np.ndarray:
    return np.random.default_rng(0).integers(WORDS, size=(TOKENS, 1))


def memory_bound() -> Iterator[Problem]:
    yield Problem("cross-entropy", partial(cross_entropy, False))
    yield Problem("cross-entropy gradient", partial(cross_entropy, True))
    yield Problem("embedding", embedding)
    yield Problem("layer norm", layer_norm)
    yield from (Problem(algorithm, partial(gelu, algorithm)) for algorithm in ("gelu_tanh", "gelu_erf"))
    yield Problem("bias", bias)


def products(dtype: str) -> Iterator[Problem]:
    shapes = {
        "up, data": (TOKENS, HIDDEN, WIDTH, ("ab", "ba")),
        "up, weights": (WIDTH, TOKENS, HIDDEN, ("ba", "ab")),
        "down, data": (TOKENS, WIDTH, HIDDEN, ("ab", "ba")),
        "down, weights": (HIDDEN, TOKENS, WIDTH, ("ba", "ab")),
        "head, forward": (TOKENS, WIDTH, WORDS, ("ab", "ba")),
        "head, data": (TOKENS, WORDS, WIDTH, ("ab", "ab")),
        "head, weights": (WORDS, TOKENS, WIDTH, ("ba", "ab")),
    }
    for name, (m, k, n, layouts) in shapes.items():
        yield Problem(name, partial(product, m, k, n, layouts, dtype), flops=2 * m * k * n)


_attention = partial(bench_problems, ATTENTION.split(), attention)
SUITES = [
    Suite("attention-backward", "attention's gradient", "PyTorch", _attention, position=69),
    Suite("backward-products", "a transformer's backward products", "PyTorch", partial(products, "f32"), position=69),
    Suite("backward-products-bf16", "those products in bf16", "PyTorch", partial(products, "bf16"), position=69),
    Suite("backward-rest", "a transformer's other backward steps", "PyTorch", memory_bound, position=69),
]
