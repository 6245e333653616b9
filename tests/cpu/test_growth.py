"""A reference's memory and steps stay in proportion to its tensors, on the shapes that tempt it most."""

import tracemalloc

import numpy as np
import pytest
import torch

import primlib as pl
from primlib.cpu import attention
from primlib.cpu.window import taps
from primlib.primitives.window import Axis
from tests.primitives.catalog import D, forward_ops, with_gradients
from tests.support import small_integers

CPU = pl.Engine("cpu")
MIN_PLUS = pl.Matmul(D((150, 150)), D((150, 150)), semiring="min_plus")
TEMPTING = [
    pl.Attention(D((1500, 16)), D((1500, 16)), D((1500, 16)), causal=True),
    pl.Attention(D((64, 8, 1, 16)), D((1, 1, 1000, 16)), D((1, 1, 1000, 16))),
    pl.ResamplingForward(D((1, 4, 1, 2000)), D((1, 4, 2000, 1)), algorithm="linear"),
    pl.ResamplingForward(D((1, 4, 2000, 1)), D((1, 4, 1, 2000))),
    pl.ConvForward(D((1, 4, 64, 64)), D((4, 4, 11, 11))),
]
OPS = [*with_gradients([*forward_ops((2, 8, 30, 50)), *TEMPTING]), MIN_PLUS]


@pytest.mark.parametrize("op", OPS, ids=lambda op: type(op).__name__)
def test_memory(op):
    pd = pl.PrimitiveDesc(CPU, op)
    memories = {name: pl.Memory(desc, CPU) for name, desc in pd.descs.items()}
    for name, values in small_integers(pd).items():
        memories[name].write(values)
    tracemalloc.start()
    try:
        pl.Primitive(pd).execute(pl.Stream(CPU), **memories)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    scores = attention.BLOCK // 2 if isinstance(op, (pl.Attention, pl.AttentionBackward)) else 0
    elements = sum(desc.size for desc in pd.descs.values()) + scores
    assert peak < 12 * 8 * elements  # so many copies in float64


def test_float64_copies_that_cannot_fit_are_refused_at_once():
    repeated = pl.Memory.from_numpy(np.ones(1), CPU).view(D((2**50,), strides=(0,)))
    with pytest.raises(pl.OutOfMemory, match="the reference's float64 copies"):
        pl.functional.reduce(repeated)


def test_taps_that_see_only_padding_cost_no_steps(monkeypatch):
    steps, source = [], Axis.source
    monkeypatch.setattr(Axis, "source", lambda *arguments: steps.append(1) or source(*arguments))
    axis = Axis(input=3, kernel=10**5, stride=1, dilation=1, before=10**5 // 2, after=10**5 // 2)
    assert len(list(taps([axis]))) == 6 and len(steps) < 30


@pytest.mark.parametrize("causal", ["top_left", "bottom_right"])
def test_attention_in_blocks_agrees_with_pytorch(monkeypatch, causal):
    monkeypatch.setattr(attention, "BLOCK", 40)
    rng = np.random.default_rng(0)
    query, key, value, mask = (rng.normal(size=dims) for dims in [(2, 4, 7, 3), (1, 2, 5, 3), (1, 2, 5, 6), (4, 7, 5)])
    got = pl.functional.attention(query, key, value, mask, causal=causal, engine=CPU)
    mask = np.where(np.tri(7, 5, 0 if causal == "top_left" else -2), mask, -np.inf)
    tensors = [torch.tensor(x).expand(2, -1, -1, -1) for x in (query, key, value, mask)]
    want = torch.nn.functional.scaled_dot_product_attention(*tensors, enable_gqa=True)
    np.testing.assert_allclose(got, want, 1e-5, 1e-6)
