"""Softmax and log-softmax."""

from __future__ import annotations

import numpy as np

from primlib.cpu.elementwise import Arrays
from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward


def forward(op: SoftmaxForward, arrays: Arrays) -> Arrays:
    shifted = arrays["src"] - arrays["src"].max(op.axis, keepdims=True, initial=-np.inf)
    grown = np.exp(shifted)
    total = grown.sum(op.axis, keepdims=True)
    return {"dst": shifted - np.log(total) if op.is_log else grown / total}


def backward(op: SoftmaxBackward, arrays: Arrays) -> Arrays:
    dst, diff_dst = arrays["dst"], arrays["diff_dst"]
    if op.is_log:
        return {"diff_src": diff_dst - np.exp(dst) * diff_dst.sum(op.axis, keepdims=True)}
    return {"diff_src": dst * (diff_dst - (diff_dst * dst).sum(op.axis, keepdims=True))}
