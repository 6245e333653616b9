"""Convolution in its three directions."""

from primlib.cl.ops.conv.columns import columns_cpu, columns_gpu
from primlib.cl.ops.conv.depthwise_gpu import backward_data_depthwise, backward_weights_depthwise, forward_depthwise
from primlib.cl.ops.conv.direct_cpu import direct_cpu
from primlib.cl.ops.conv.generic import backward_data_ref, backward_weights_ref, forward_ref
from primlib.cl.ops.conv.implicit_gpu import conv_dot, conv_mma, conv_tiled
from primlib.cl.ops.conv.int8_cpu import int8_cpu
from primlib.cl.ops.conv.narrow_groups_cpu import narrow_groups_cpu
from primlib.cl.ops.conv.paired.cpu import paired_cpu
from primlib.cl.ops.conv.repacked_cpu import repacked_cpu
from primlib.cl.ops.conv.shared_cpu import shared_cpu
from primlib.cl.ops.conv.winograd.cpu import winograd_cpu
from primlib.cl.ops.conv.winograd.gpu import winograd_gpu
from primlib.cl.ops.conv.winograd.gradient import winograd_gradient_cpu
from primlib.primitives.conv import ConvBackwardData, ConvBackwardWeights, ConvForward

_AS_GEMM = [conv_mma, conv_dot, conv_tiled, direct_cpu]
_AS_FLOAT_GEMM = [conv_mma, conv_tiled, direct_cpu]  # a gradient of weights has no integer factors
_AS_COLUMNS = [columns_gpu, columns_cpu]

IMPLEMENTATIONS = {
    ConvForward: [
        winograd_cpu,
        winograd_gpu,
        paired_cpu,
        forward_depthwise,
        repacked_cpu,
        narrow_groups_cpu,
        int8_cpu,
        *_AS_GEMM,
        shared_cpu,
        forward_ref,
    ],
    ConvBackwardData: [
        winograd_cpu,
        winograd_gpu,
        backward_data_depthwise,
        repacked_cpu,
        *_AS_COLUMNS,
        *_AS_GEMM,
        backward_data_ref,
    ],
    ConvBackwardWeights: [winograd_gradient_cpu, backward_weights_depthwise, *_AS_FLOAT_GEMM, backward_weights_ref],
}
