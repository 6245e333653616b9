"""Each primitive's implementations, in the order that dispatch tries them. The last one takes every problem."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from primlib.attr import Attr
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.cores.rows.planner import implementations as on_rows
from primlib.cl.device import Device
from primlib.cl.ops import movement, norms
from primlib.cl.ops import reductions as descriptions
from primlib.cl.ops.attention.generic import attention_ref
from primlib.cl.ops.attention.panel_cpu import attention_cpu
from primlib.cl.ops.attention.tiled_gpu import attention_gpu
from primlib.cl.ops.conv.depthwise_gpu import backward_data_depthwise, backward_weights_depthwise, forward_depthwise
from primlib.cl.ops.conv.direct_cpu import direct_cpu
from primlib.cl.ops.conv.generic import backward_data_ref, backward_weights_ref, forward_ref
from primlib.cl.ops.conv.implicit_gpu import conv_mma, conv_tiled
from primlib.cl.ops.conv.winograd.cpu import winograd_cpu
from primlib.cl.ops.conv.winograd.gpu import winograd_gpu
from primlib.cl.ops.conv.winograd.gradient import winograd_gradient_cpu
from primlib.cl.ops.conv.winograd.weights import reorder_winograd
from primlib.cl.ops.formula import planner as formula
from primlib.cl.ops.gather import gather
from primlib.cl.ops.lrn.generic import lrn_backward_ref, lrn_forward_ref
from primlib.cl.ops.lrn.vector_cpu import lrn_cpu
from primlib.cl.ops.lrn.vector_gpu import lrn_backward_gpu, lrn_forward_gpu
from primlib.cl.ops.matmul.generic import matmul_ref
from primlib.cl.ops.matmul.panel_cpu import panel_cpu
from primlib.cl.ops.matmul.runtime_cpu import runtime_cpu
from primlib.cl.ops.matmul.tiled_gpu import matmul_mma, matmul_tiled
from primlib.cl.ops.pool.generic import pool_backward_ref, pool_forward_ref
from primlib.cl.ops.pool.vector_cpu import pool_backward_cpu, pool_forward_cpu
from primlib.cl.ops.pool.vector_gpu import pool_backward_gpu, pool_forward_gpu
from primlib.cl.ops.random import philox as random
from primlib.cl.ops.reorder.int4 import reorder_halves
from primlib.cl.ops.reorder.runtime import reorder_runtime
from primlib.cl.ops.reorder.transpose_cpu import transpose_cpu
from primlib.cl.ops.reorder.transpose_gpu import transpose_gpu
from primlib.cl.ops.resampling import planner as resampling
from primlib.cl.plan import Plan
from primlib.op import Op
from primlib.planning.implementation import Implementation
from primlib.planning.require import require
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

_DENSE_CONV = [conv_mma, conv_tiled, direct_cpu]

_LISTS: dict[type[Op], list[Implementation]] = {
    ConvForward: [winograd_cpu, winograd_gpu, forward_depthwise, *_DENSE_CONV, forward_ref],
    ConvBackwardData: [winograd_cpu, winograd_gpu, backward_data_depthwise, *_DENSE_CONV, backward_data_ref],
    ConvBackwardWeights: [winograd_gradient_cpu, backward_weights_depthwise, *_DENSE_CONV, backward_weights_ref],
    Matmul: [matmul_mma, matmul_tiled, runtime_cpu, panel_cpu, matmul_ref],
    Attention: [attention_gpu, attention_cpu, attention_ref],
    PoolForward: [pool_forward_gpu, pool_forward_cpu, pool_forward_ref],
    PoolBackward: [pool_backward_gpu, pool_backward_cpu, pool_backward_ref],
    LrnForward: [lrn_forward_gpu, lrn_cpu, lrn_forward_ref],
    LrnBackward: [lrn_backward_gpu, lrn_cpu, lrn_backward_ref],
    Reduction: on_rows("reduction", descriptions.reduction),
    SoftmaxForward: on_rows("softmax", descriptions.softmax_forward),
    SoftmaxBackward: on_rows("softmax", descriptions.softmax_backward),
    BatchNormForward: on_rows("bnorm", norms.norm_forward),
    BatchNormBackward: on_rows("bnorm", norms.norm_backward),
    LayerNormForward: on_rows("lnorm", norms.norm_forward),
    LayerNormBackward: on_rows("lnorm", norms.norm_backward),
    GroupNormForward: on_rows("gnorm", norms.norm_forward),
    GroupNormBackward: on_rows("gnorm", norms.norm_backward),
    Reorder: [
        reorder_winograd,
        reorder_halves,
        reorder_runtime,
        transpose_gpu,
        transpose_cpu,
        *vector_then_generic("reorder", formula.describe),
    ],
    EltwiseForward: vector_then_generic("eltwise", formula.describe),
    EltwiseBackward: vector_then_generic("eltwise", formula.describe),
    Map: vector_then_generic("map", formula.describe),
    Binary: vector_then_generic("binary", formula.describe),
    Sum: vector_then_generic("sum", formula.describe),
    PreluForward: vector_then_generic("prelu", formula.describe),
    PreluBackward: on_rows("prelu", descriptions.prelu_backward),
    Concat: vector_then_generic("concat", movement.concat),
    ShuffleForward: vector_then_generic("shuffle", movement.shuffle),
    ShuffleBackward: vector_then_generic("shuffle", movement.shuffle),
    Pad: vector_then_generic("pad", movement.pad),
    Gather: vector_then_generic("gather", gather.forward),
    GatherBackward: vector_then_generic("gather", gather.backward),
    ResamplingForward: vector_then_generic("resampling", resampling.forward),
    ResamplingBackward: vector_then_generic("resampling", resampling.backward),
    Random: vector_then_generic("random", random.describe),
}


def _within_limits(implementation: Implementation) -> Implementation:
    """Post-ops can bring more operands than a GPU's kernel takes. A CPU's driver states such a limit, but has none."""

    def planner(op: Op, attr: Attr, device: Device) -> Iterator[Plan]:
        for plan in implementation.planner(op, attr, device):
            needed = 0 if device.is_cpu else max((launch.parameter_bytes for launch in plan.launches), default=0)
            limit = device.max_parameters
            require(needed <= limit, f"a kernel has {needed} bytes of arguments; the device takes at most {limit}")
            yield plan

    return replace(implementation, planner=planner)


IMPLEMENTATIONS = {kind: [_within_limits(each) for each in listed] for kind, listed in _LISTS.items()}
