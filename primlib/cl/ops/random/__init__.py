"""Random numbers."""

from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.cl.ops.random.philox import describe
from primlib.primitives.random import Random

IMPLEMENTATIONS = {Random: vector_then_generic("random", describe)}
