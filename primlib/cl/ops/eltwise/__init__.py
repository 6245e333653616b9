"""Eltwise, forward and backward."""

from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.ops.eltwise.planner import describe
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward

IMPLEMENTATIONS = dict.fromkeys((EltwiseForward, EltwiseBackward), vector_then_generic("eltwise", describe))
