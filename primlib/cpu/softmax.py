"""Softmax and log-softmax."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward


def forward(op: SoftmaxForward, arrays: Arrays) -> Arrays:
    shifted = arrays["src"] - arrays["src"].max(op.axis, keepdims=True, initial=-np.inf)
    exponentials = np.exp(shifted)
    total = exponentials.sum(op.axis, keepdims=True)
    return {"dst": shifted - np.log(total) if op.is_log else exponentials / total}


def backward(op: SoftmaxBackward, arrays: Arrays) -> Arrays:
    dst = arrays["dst"]
    diff_dst = arrays["diff_dst"]
    if op.is_log:
        return {"diff_src": diff_dst - np.exp(dst) * diff_dst.sum(op.axis, keepdims=True)}
    return {"diff_src": dst * (diff_dst - (diff_dst * dst).sum(op.axis, keepdims=True))}


REFERENCES = {SoftmaxForward: forward, SoftmaxBackward: backward}
