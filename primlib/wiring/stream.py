def ahead():
    from primlib.cl.elementwise.transpose_cpu import transpose_cpu
    from primlib.cl.lrn.vector_cpu import lrn_cpu
    from primlib.cl.pool.vector_cpu import pool_backward_cpu, pool_forward_cpu
    from primlib.primitives.lrn import LrnBackward, LrnForward
    from primlib.primitives.pool import PoolBackward, PoolForward
    from primlib.primitives.reorder import Reorder

    return {
        Reorder: [transpose_cpu],
        PoolForward: [pool_forward_cpu],
        PoolBackward: [pool_backward_cpu],
        LrnForward: [lrn_cpu],
        LrnBackward: [lrn_cpu],
    }
