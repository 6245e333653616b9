"""Pooling."""

from primlib.cl.ops.pool.generic import pool_backward_ref, pool_forward_ref
from primlib.cl.ops.pool.vector_cpu import pool_backward_cpu, pool_forward_cpu
from primlib.cl.ops.pool.vector_gpu import pool_backward_gpu, pool_forward_gpu
from primlib.primitives.pool import PoolBackward, PoolForward

IMPLEMENTATIONS = {
    PoolForward: [pool_forward_gpu, pool_forward_cpu, pool_forward_ref],
    PoolBackward: [pool_backward_gpu, pool_backward_cpu, pool_backward_ref],
}
