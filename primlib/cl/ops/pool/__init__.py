"""Pooling.

`generic.py` takes every problem. The fast implementations, `vector_cpu.py` and `vector_gpu.py`, give the rules in
`rules.py` to the stencil core. A window that covers the whole image goes to `global_cpu.py` or `global_gpu.py` instead.
"""

from primlib.cl.ops.pool.generic import pool_backward_ref, pool_forward_ref
from primlib.cl.ops.pool.vector_cpu import pool_backward_cpu, pool_forward_cpu
from primlib.cl.ops.pool.vector_gpu import pool_backward_gpu, pool_forward_gpu
from primlib.primitives.pool import PoolBackward, PoolForward

IMPLEMENTATIONS = {
    PoolForward: [pool_forward_gpu, pool_forward_cpu, pool_forward_ref],
    PoolBackward: [pool_backward_gpu, pool_backward_cpu, pool_backward_ref],
}
