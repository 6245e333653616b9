"""Each family's inferred shapes, and the message for each way to get it wrong."""

from functools import partial

import numpy as np
import pytest

import primlib as pl

M = pl.MemoryDesc
SRC, WEIGHTS, DST = M((2, 4, 7, 9)), M((6, 4, 3, 3)), M((2, 6, 5, 7))
conv = partial(pl.ConvForward, src=SRC, weights=WEIGHTS)
matmul = partial(pl.Matmul, src=M((2, 3, 4)), weights=M((1, 4, 5)))
pool = partial(pl.PoolForward, src=SRC, algorithm="max", kernel=3)
lrn = partial(pl.LrnForward, src=SRC)
eltwise = partial(pl.EltwiseForward, src=SRC, algorithm="relu")


@pytest.mark.parametrize(
    ("op", "dims"),
    [
        (conv(), (2, 6, 5, 7)),
        (conv(padding=(1, 2)), (2, 6, 7, 11)),
        (conv(padding=((1, 2), (0, 5))), (2, 6, 8, 12)),
        (conv(strides=2, padding=((0, -1), 0)), (2, 6, 2, 4)),
        (conv(dilation=(3, 2)), (2, 6, 1, 5)),
        (conv(weights=M((6, 2, 3, 3)), groups=2), (2, 6, 5, 7)),
        (conv(weights=M((2, 3, 2, 3, 3))), (2, 6, 5, 7)),
        (conv(src=M((0, 4, 0, 9)), padding=1), (0, 6, 0, 9)),
        (matmul(), (2, 3, 5)),
        (matmul(src=M((1, 3, 4)), weights=M((0, 4, 5))), (0, 3, 5)),
        (pool(), (2, 4, 5, 7)),
        (pool(strides=2, padding=((0, -2), 1)), (2, 4, 2, 5)),
    ],
)
def test_dst_is_inferred(op, dims):
    assert (op.dst.dims, op.dst.dtype) == (dims, "f32")


def test_workspaces():
    assert pool().workspace is pool(algorithm="avg_include_padding", training=True).workspace is lrn().workspace is None
    wide = partial(pool, src=M((1, 1, 300)), training=True)
    assert (wide(kernel=255).workspace, wide(kernel=256).workspace) == (M((1, 1, 46), "u8"), M((1, 1, 45), "s32"))
    assert lrn(src=M((2, 3), "f16"), training=True).workspace == M((2, 3))


S8 = M(SRC.dims, "s8")
FAULTS = [
    (conv, {"src": np.ones(SRC.dims)}, "src has type ndarray; it must be MemoryDesc"),
    (conv, {"src": M((2, 4))}, r"src \(2, 4\) has rank 2; ConvForward needs 3 to 5"),
    (conv, {"weights": M((6, 4, 3))}, "weights .* has rank 3; ConvForward needs 4 to 5"),
    (conv, {"weights": M((6, 3, 3, 3))}, r"has 4 channels; weights \(6, 3, 3, 3\) with groups=1 needs 3"),
    (conv, {"weights": M((0, 4, 3, 3))}, "must not be empty"),
    (conv, {"weights": M((6, 1, 3, 3)), "groups": 4}, "groups is 4; it must divide the 6 output channels"),
    (conv, {"weights": M((2, 3, 2, 3, 3)), "groups": 3}, "groups is 3; weights .* has 2 groups"),
    (conv, {"groups": 0}, "groups is 0; it must be at least 1"),
    (conv, {"bias": M((1, 6))}, r"bias has dims \(1, 6\); the other arguments need \(6,\)"),
    (conv, {"dst": SRC}, r"dst has dims .*need \(2, 6, 5, 7\)"),
    (conv, {"dst": M(DST.dims, strides=(0, 35, 7, 1))}, "an output's elements must not overlap"),
    (conv, {"src": S8}, "integer inputs need a dst"),
    (conv, {"strides": 0}, "strides is 0; it must be at least 1"),
    (conv, {"strides": 2**40}, "strides is .*; it must be at most"),
    (conv, {"strides": (1, 1, 1)}, r"strides is \(1, 1, 1\); it must be one value, or one for each of the 2 spatial"),
    (conv, {"dilation": 0}, "dilation is 0; it must be at least 1"),
    (conv, {"dilation": 4}, "spans 9 on spatial axis 0; it must fit the input of 7"),
    (conv, {"padding": "same"}, "is 'same'; it must be an integer"),
    (conv, {"padding": -1}, "padding before an axis is -1"),
    (conv, {"padding": (1, 1, 1, 1)}, r"each of the 2 spatial axes, which may be a \(before, after\) pair"),
    (conv, {"padding": ((0, -2), 0), "strides": 2}, "padding after an axis of stride 2 is -2; it must be at least -1"),
    (conv, {"algorithm": "fft"}, "algorithm is 'fft'; it must be one of auto, direct, winograd"),
    (conv, {"training": "yes"}, "training is 'yes'; it must be True or False"),
    (partial(pl.ConvBackwardData, SRC, WEIGHTS), {"diff_dst": SRC}, "diff_dst has dims"),
    (partial(pl.ConvBackwardWeights, SRC, WEIGHTS, DST), {"diff_bias": M((4,))}, "diff_bias has dims"),
    (partial(pl.ConvBackwardWeights, S8, WEIGHTS, DST), {}, "src is s8; .* needs a floating-point type"),
    (matmul, {"src": M((4,))}, "rank 1; Matmul needs 2 to 12"),
    (matmul, {"weights": M((4, 5))}, "rank 2; Matmul needs 3"),
    (matmul, {"weights": M((1, 3, 5))}, "has 3 rows; it needs 4"),
    (matmul, {"weights": M((3, 4, 5))}, r"batch dims \(2,\) and weights \(3,\)"),
    (matmul, {"bias": M((5,))}, r"bias has dims \(5,\); it needs the rank of dst"),
    (matmul, {"dst": M((1, 3, 5))}, "dst has dims"),
    (pool, {"algorithm": "avg"}, "one of max, avg_include_padding, avg_exclude_padding"),
    (pool, {"kernel": 0}, "kernel is 0"),
    (pool, {"kernel": 2**16, "padding": 2**15}, "a window may have at most 2147483647 taps"),
    (pool, {"kernel": 8}, "spans 8 on spatial axis 0"),
    (pool, {"padding": ((0, -2), 0)}, "it must be at least -1"),
    (pool, {"algorithm": "avg_exclude_padding", "padding": 3}, "can leave a window empty"),
    (pool, {"algorithm": "avg_exclude_padding", "padding": 8, "dilation": 8}, "can leave a window empty"),
    (partial(pl.PoolBackward, SRC, SRC), {"algorithm": "max", "kernel": 2}, "diff_dst has dims"),
    (lrn, {"src": M((3,))}, "rank 1; LrnForward needs 2 to 5"),
    (lrn, {"src": S8}, "needs a floating-point type"),
    (lrn, {"local_size": 0}, "local_size is 0"),
    (lrn, {"window": 2}, "window is 2; it must be a pair"),
    (lrn, {"window": (5, 0)}, r"window is \(5, 0\); each side must be less than local_size"),
    (lrn, {"k": None}, "k is None; it must be a number"),
    (eltwise, {"dst": DST}, "dst has dims"),
    (eltwise, {"src": S8, "algorithm": "tanh"}, "allows only relu, linear, clip"),
    (eltwise, {"algorithm": "clip", "alpha": 1}, "beta is 0.0; clip needs it to be at least alpha"),
    (eltwise, {"algorithm": "relu_use_dst_for_bwd", "alpha": -1}, "alpha is -1.0"),
    (eltwise, {"algorithm": "soft_relu"}, "softplus has alpha=1"),
    (eltwise, {"alpha": np.inf}, "alpha is inf; it must be finite"),
    (partial(pl.EltwiseBackward, SRC), {"algorithm": "round"}, "it has no backward"),
    (partial(pl.EltwiseBackward, SRC), {"algorithm": "exp_use_dst_for_bwd"}, "takes dst, and not src"),
    (partial(pl.Reorder, SRC), {"dst": SRC.with_layout("any")}, "needs a real layout"),
    (partial(pl.Reorder, SRC), {"dst": DST}, "dst has dims"),
]


@pytest.mark.parametrize(("make", "arguments", "message"), FAULTS, ids=[fault[2] for fault in FAULTS])
def test_faults(make, arguments, message):
    with pytest.raises(pl.InvalidArgument, match=message):
        make(**arguments)
