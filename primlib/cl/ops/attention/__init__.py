"""Attention. Every kernel uses the online softmax: a running maximum and sum for each query, and no stored scores.

`backward/` has the kernels of the gradient.
"""

from primlib.cl.ops.attention import backward
from primlib.cl.ops.attention.generic import attention_ref
from primlib.cl.ops.attention.mma_gpu import attention_mma
from primlib.cl.ops.attention.panel_cpu import attention_cpu
from primlib.cl.ops.attention.staged_gpu import attention_staged
from primlib.cl.ops.attention.tiled_gpu import attention_gpu
from primlib.primitives.attention import Attention, AttentionBackward

IMPLEMENTATIONS = {
    Attention: [attention_mma, attention_staged, attention_gpu, attention_cpu, attention_ref],
    AttentionBackward: backward.LISTED,
}
