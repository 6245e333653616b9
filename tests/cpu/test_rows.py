"""The references of reduction, softmax and the norms against PyTorch in float64, with gradients by autograd."""

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings

import primlib as pl
from tests import row_strategies, strategies
from tests.cpu.test_against_torch import CPU, assert_rounds_to, leaf, normal
from tests.support import run

SAVED = 2e-5  # what a gradient may be off by, when it starts from forward results that were rounded to f32


@settings(max_examples=150)
@given(row_strategies.reductions(), strategies.seeds)
def test_reduction(op, seed):
    src = normal(np.random.default_rng(seed), op.src)
    x, axes = torch.tensor(src, dtype=torch.float64), list(op.axes)
    if op.algorithm.startswith("norm"):
        want = torch.linalg.vector_norm(x, op.p, axes, keepdim=True) ** op.p
        want = want.clamp(min=op.epsilon) if op.algorithm.endswith("max") else want + op.epsilon
        want = want if "power" in op.algorithm else want ** (1 / op.p)
    else:
        want = x
        for axis in axes:
            name = {"max": "amax", "min": "amin", "mul": "prod"}.get(op.algorithm, op.algorithm)
            want = getattr(want, name)(axis, keepdim=True)
    assert_rounds_to(run(pl.PrimitiveDesc(CPU, op), src=src)["dst"], want)


@settings(max_examples=40)
@given(row_strategies.softmaxes(), strategies.seeds)
def test_softmax(op, seed):
    rng, pd = np.random.default_rng(seed), pl.PrimitiveDesc(CPU, op)
    src, diff_dst = normal(rng, op.src), normal(rng, op.dst)
    x = leaf(src)
    want, got = getattr(F, op.algorithm)(x, op.axis), run(pd, src=src)
    assert_rounds_to(got["dst"], want)
    want.backward(leaf(diff_dst))
    assert_rounds_to(run(pd.backward(), diff_dst=diff_dst, **got)["diff_src"], x.grad, SAVED)


def normalized(op, x, arrays):
    """With the statistics, where PyTorch gives them."""
    if op.global_stats:
        mean, variance = (
            torch.tensor(arrays.get(name, 0 * arrays["variance"])).double() for name in ("mean", "variance")
        )
        if isinstance(op, pl.BatchNormForward):
            return F.batch_norm(x, mean, variance, eps=op.epsilon), {}
        rows = x.reshape(1, variance.numel(), -1)
        return F.batch_norm(rows, mean.flatten(), variance.flatten(), eps=op.epsilon).reshape(x.shape), {}
    if isinstance(op, pl.BatchNormForward):
        result, mean, inverse = torch.native_batch_norm(x, None, None, None, None, True, 0, op.epsilon)
    elif isinstance(op, pl.GroupNormForward):
        result, mean, inverse = torch.native_group_norm(
            x, None, None, *x.shape[:2], x[0, 0].numel(), op.groups, op.epsilon
        )
    elif op.rms:
        return F.rms_norm(x, x.shape[-1:], eps=op.epsilon), {"variance": x.square().mean(-1)}
    else:
        result, mean, inverse = torch.native_layer_norm(x, x.shape[-1:], None, None, op.epsilon)
    return result, {"mean": mean, "variance": inverse**-2 - op.epsilon}


@settings(max_examples=120)
@given(row_strategies.norms(), strategies.seeds)
def test_norms(op, seed):
    rng, pd, outputs = np.random.default_rng(seed), pl.PrimitiveDesc(CPU, op), [each.name for each in op.outputs]
    arrays = {name: normal(rng, desc) for name, desc in pd.descs.items() if name not in outputs}
    arrays |= {"variance": abs(arrays["variance"])} if op.global_stats else {}
    leaves = {name: leaf(array) for name, array in arrays.items() if name not in ("mean", "variance")}
    want, statistics = normalized(op, leaves["src"], arrays)
    spread = [-1] if isinstance(op, pl.LayerNormForward) else [-1, *[1] * (op.src.ndim - 2)]
    want = want * leaves["scale"].reshape(spread) if op.scale else want
    want = (want + leaves["shift"].reshape(spread) if op.shift else want) + leaves.get("src_1", 0)
    want, got = want.relu() if op.parameters.get("relu") else want, run(pd, **arrays)
    for name, value in {"dst": want, **statistics}.items():
        assert_rounds_to(got[name], value.reshape(got[name].shape))

    arrays |= got | {"diff_dst": normal(rng, op.dst)}
    want.backward(leaf(arrays["diff_dst"]))
    for kind in ["data", *["weights"] * bool(op.scale or op.shift)]:
        backward = pd.backward(kind)
        gradients = run(backward, **{name: arrays[name] for name in backward.descs if name in arrays})
        assert {*gradients} == {f"diff_{name}" for name in leaves if kind == "weights" or name.startswith("src")}
        for name, gradient in gradients.items():
            assert_rounds_to(gradient, leaves[name.removeprefix("diff_")].grad, SAVED)
