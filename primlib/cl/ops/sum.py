"""Sum is the formula that scales its sources and adds them, on the elementwise core."""

from primlib.cl.cores.elementwise.formula import describe_formula
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.primitives.sum import Sum

IMPLEMENTATIONS = {Sum: vector_then_generic("sum", describe_formula)}
