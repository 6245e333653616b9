"""Binary is its algorithm's formula, on the elementwise core."""

from primlib.cl.cores.elementwise.formula import describe_formula
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.primitives.binary import Binary

IMPLEMENTATIONS = {Binary: vector_then_generic("binary", describe_formula)}
