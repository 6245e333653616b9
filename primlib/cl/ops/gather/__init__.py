"""Gather, its gradient, and scatter."""

from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.ops.gather.dequantize import dequantize
from primlib.cl.ops.gather.gather import backward, forward, scatter
from primlib.primitives.gather import Gather, GatherBackward, Scatter

IMPLEMENTATIONS = {
    Gather: [dequantize, *vector_then_generic("gather", forward)],
    GatherBackward: vector_then_generic("gather", backward),
    Scatter: vector_then_generic("gather", scatter),
}
