"""Each primitive's reference, with the name of its family."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from primlib.cpu import (
    attention,
    conv,
    lrn,
    matmul,
    movement,
    norm,
    pool,
    prelu,
    random,
    reduction,
    resampling,
    softmax,
)
from primlib.cpu.elementwise import Arrays, elementwise
from primlib.op import Op
from primlib.primitives.attention import Attention
from primlib.primitives.binary import Binary
from primlib.primitives.concat import Concat
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
from primlib.primitives.gather import Gather, GatherBackward
from primlib.primitives.lrn import LrnBackward, LrnForward
from primlib.primitives.map import Map
from primlib.primitives.matmul import Matmul
from primlib.primitives.norm import (
    BatchNormBackward,
    BatchNormForward,
    GroupNormBackward,
    GroupNormForward,
    LayerNormBackward,
    LayerNormForward,
)
from primlib.primitives.pad import Pad
from primlib.primitives.pool import PoolBackward, PoolForward
from primlib.primitives.prelu import PreluBackward, PreluForward
from primlib.primitives.random import Random
from primlib.primitives.reduction import Reduction
from primlib.primitives.reorder import Reorder
from primlib.primitives.resampling import ResamplingBackward, ResamplingForward
from primlib.primitives.shuffle import ShuffleBackward, ShuffleForward
from primlib.primitives.softmax import SoftmaxBackward, SoftmaxForward
from primlib.primitives.sum import Sum

Kernel = Callable[[Any, Arrays], Arrays]  # from an op and its inputs to its outputs, all logical and float64

KERNELS: dict[type[Op], tuple[str, Kernel]] = {
    ConvForward: ("conv", conv.forward),
    ConvBackwardData: ("conv", conv.backward_data),
    ConvBackwardWeights: ("conv", conv.backward_weights),
    Matmul: ("matmul", matmul.forward),
    Attention: ("attention", attention.forward),
    PoolForward: ("pool", pool.forward),
    PoolBackward: ("pool", pool.backward),
    LrnForward: ("lrn", lrn.forward),
    LrnBackward: ("lrn", lrn.backward),
    Reduction: ("reduction", reduction.forward),
    SoftmaxForward: ("softmax", softmax.forward),
    SoftmaxBackward: ("softmax", softmax.backward),
    BatchNormForward: ("bnorm", norm.forward),
    BatchNormBackward: ("bnorm", norm.backward),
    LayerNormForward: ("lnorm", norm.forward),
    LayerNormBackward: ("lnorm", norm.backward),
    GroupNormForward: ("gnorm", norm.forward),
    GroupNormBackward: ("gnorm", norm.backward),
    Reorder: ("reorder", elementwise),
    EltwiseForward: ("eltwise", elementwise),
    EltwiseBackward: ("eltwise", elementwise),
    Map: ("map", elementwise),
    Binary: ("binary", elementwise),
    Sum: ("sum", elementwise),
    PreluForward: ("prelu", elementwise),
    PreluBackward: ("prelu", prelu.backward),
    Concat: ("concat", movement.concat),
    ShuffleForward: ("shuffle", movement.shuffle),
    ShuffleBackward: ("shuffle", movement.shuffle),
    Pad: ("pad", movement.pad),
    Gather: ("gather", movement.gather),
    GatherBackward: ("gather", movement.gather_backward),
    ResamplingForward: ("resampling", resampling.forward),
    ResamplingBackward: ("resampling", resampling.backward),
    Random: ("random", random.uniform),
}
