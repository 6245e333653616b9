"""Gather and its gradient."""

from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.ops.gather.gather import backward, forward
from primlib.primitives.gather import Gather, GatherBackward

IMPLEMENTATIONS = {
    Gather: vector_then_generic("gather", forward),
    GatherBackward: vector_then_generic("gather", backward),
}
