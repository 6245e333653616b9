"""Each primitive's implementations, in the order that dispatch tries them. The last one takes every problem."""

from __future__ import annotations

from primlib.backend import Implementation
from primlib.cl.conv.depthwise_gpu import backward_data_depthwise, backward_weights_depthwise, forward_depthwise
from primlib.cl.conv.direct_cpu import direct_cpu
from primlib.cl.conv.generic import backward_data_ref, backward_weights_ref, forward_ref
from primlib.cl.conv.implicit_gpu import conv_mma, conv_tiled
from primlib.cl.elementwise.generic import eltwise_ref, reorder_ref
from primlib.cl.elementwise.halves import reorder_halves
from primlib.cl.elementwise.transpose_gpu import transpose_gpu
from primlib.cl.elementwise.vector import eltwise_vector, reorder_vector
from primlib.cl.lrn.generic import lrn_backward_ref, lrn_forward_ref
from primlib.cl.lrn.vector_gpu import lrn_backward_gpu, lrn_forward_gpu
from primlib.cl.matmul.generic import matmul_ref
from primlib.cl.matmul.panel_cpu import panel_cpu
from primlib.cl.matmul.tiled_gpu import matmul_mma, matmul_tiled
from primlib.cl.pool.generic import pool_backward_ref, pool_forward_ref
from primlib.cl.pool.vector_gpu import pool_backward_gpu, pool_forward_gpu
from primlib.op import Op
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward
from primlib.primitives.lrn import LrnBackward, LrnForward
from primlib.primitives.matmul import Matmul
from primlib.primitives.pool import PoolBackward, PoolForward
from primlib.primitives.reorder import Reorder

IMPLEMENTATIONS: dict[type[Op], list[Implementation]] = {
    ConvForward: [forward_depthwise, conv_mma, conv_tiled, direct_cpu, forward_ref],
    ConvBackwardData: [backward_data_depthwise, conv_mma, conv_tiled, backward_data_ref],
    ConvBackwardWeights: [backward_weights_depthwise, conv_mma, conv_tiled, backward_weights_ref],
    Matmul: [matmul_mma, matmul_tiled, panel_cpu, matmul_ref],
    PoolForward: [pool_forward_gpu, pool_forward_ref],
    PoolBackward: [pool_backward_gpu, pool_backward_ref],
    LrnForward: [lrn_forward_gpu, lrn_forward_ref],
    LrnBackward: [lrn_backward_gpu, lrn_backward_ref],
    EltwiseForward: [eltwise_vector, eltwise_ref],
    EltwiseBackward: [eltwise_vector, eltwise_ref],
    Reorder: [reorder_halves, transpose_gpu, reorder_vector, reorder_ref],
}

from primlib import wiring  # noqa: E402

IMPLEMENTATIONS |= wiring.collect("implementations")
for _op, _ahead in [*wiring.collect("ahead").items(), *wiring.collect("first").items()]:
    IMPLEMENTATIONS[_op][:0] = _ahead
