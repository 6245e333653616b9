"""A valid problem for every op class, over images of any dims, and values that users pass by mistake."""

import contextlib
import math

import numpy as np

import primlib as pl
from primlib.errors import to_f32

D = pl.MemoryDesc


def forward_ops(dims=(2, 4, 3, 5), layout=None):
    """Those that take a source of these dims. Windows cover 3 x 3 with padding 1."""
    n, c, h, w = dims
    x, per_channel, filters = D(dims, "f32", layout), D((c,)), D((6, c, 3, 3), "f32", layout)
    makers = [
        lambda: pl.ConvForward(x, filters, D((6,)), padding=1, training=True),
        lambda: pl.DeconvForward(x, filters, D((6,)), padding=1),
        lambda: pl.InnerProductForward(x, D((6, c, h, w), "f32", layout), D((6,))),
        lambda: pl.Matmul(x, D((n, 1, w, 2), "f32", layout), D((1, 1, 1, 2))),
        lambda: pl.Attention(x, D((n, c, 2, w)), D((n, c, 2, 3)), D((1, 1, h, 2)), causal=True),
        lambda: pl.PoolForward(x, algorithm="max", kernel=3, padding=1, training=True),
        lambda: pl.LrnForward(x, training=True),
        lambda: pl.Reduction(x, axes=(0, 2)),
        lambda: pl.SoftmaxForward(x, axis=1),
        lambda: pl.BatchNormForward(x, None, per_channel, per_channel, training=True, relu=True),
        lambda: pl.LayerNormForward(x, None, D((w,)), D((w,)), training=True),
        lambda: pl.GroupNormForward(x, None, per_channel, per_channel, groups=2, training=True),
        lambda: pl.EltwiseForward(x, algorithm="relu"),
        lambda: pl.Reorder(D(dims), D(dims, "f32", "aBcd3b")),
        lambda: pl.Binary(x, D((1, c, 1, 1)), algorithm="add"),
        lambda: pl.Sum([x, x], scales=(2, 3)),
        lambda: pl.Map([x, D((1, 1, 1, w))], formula=lambda a, b: a * b),
        lambda: pl.PreluForward(x, D((1, c, 1, 1))),
        lambda: pl.Concat([x, D((n, 2, h, w))]),
        lambda: pl.ShuffleForward(x, group_size=2),
        lambda: pl.ResamplingForward(x, D((n, c, 2 * h, w // 2), "f32", "any"), algorithm="linear"),
        lambda: pl.Gather(x, D((1, 3, 1, 1), "s32"), axis=1),
        lambda: pl.Pad(x, padding=[0, 0, (1, 2), 0], interior=[0, 0, 1, 0], flip=[3], value=7),
        lambda: pl.Random(D((2,), "s32"), x, D((2,), "s32")),
    ]
    for make in makers:
        with contextlib.suppress(pl.InvalidArgument):
            yield make()


def with_gradients(ops):
    for op in ops:
        yield op
        for kind in "data", "weights":
            with contextlib.suppress(pl.InvalidArgument):
                yield op.backward(kind)


WRONG = [
    *(None, True, False, np.True_, "", "same", "MAX", "Relu", "2", b"2", object(), {}, {1}, {"a": 1}, 1j, len, ...),
    *(0, -1, 7, -99, 2**40, -(2**70), 10**400, np.int64(2), np.int8(-128), np.uint64(2**64 - 1)),
    *(2.0, -0.5, 1e39, 1e-50, math.nan, math.inf, -math.inf, np.float16(2), np.float64(math.nan)),
    *([], [1], (1, 1), [1, 1, 1], [[1, 2], [3]], [None], [1.5, 2], [True, True], ["a"], [[[1]]], [2**70, 1]),
    *(range(2), range(99), np.array(1), np.array([1, 2]), np.ones((2, 2), int), np.ones(2), np.array(["a"])),
    *(np.ones(0), np.ones(3, complex), np.ones([1] * 13), np.ma.masked_less([1, 3], 2)),
]


def assert_explains(error, name, value, others):
    """The message names the argument and gives a rule. It shows the value, unless it blames one of the `others`."""
    message = str(error)
    assert any(word in message for word in (";", "cannot", "must", "is not")), message
    if not message.startswith(f"{name} is"):
        assert any(each in message for each in (name, *others)), message
    elif isinstance(value, (str, int, float)):
        assert str(value) in message or str(to_f32(value)) in message, (value, message)
