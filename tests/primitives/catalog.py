"""A valid problem for every op class, over images of any dims, and values that users pass by mistake."""

import contextlib
import math

import numpy as np

import primlib as pl
from primlib.bench.drivers import DRIVERS
from primlib.bench.samples import SampleImage, typical_ops
from primlib.errors import to_f32

D = pl.MemoryDesc


def forward_ops(dims=(2, 4, 3, 5)):
    """The op of each driver's first typical sample, if it takes a source of these dims."""
    n, c, h, w = dims
    image = SampleImage(n, c, h, w, oh=2 * h, ow=w // 2)
    for driver in DRIVERS.values():
        _, op = next(typical_ops(driver, image))
        if op is not None:
            yield op
        if isinstance(op, pl.ConvForward):  # its driver and the next have a second op each
            yield pl.ConvDepthwise(op.src, op.weights, D((image.oc, 1, 1, 1)), op.bias, op.bias, padding=op.padding)
        if isinstance(op, pl.Reorder):
            yield pl.CompensatedReorder(op.src, D(dims, "s8"), D((n, 1, 1, 1), "s32"), D((1, c, 1, 1), "s32"))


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
