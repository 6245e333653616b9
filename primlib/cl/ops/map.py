"""Map is the user's formula, on the elementwise core."""

from primlib.cl.cores.elementwise.formula import describe_formula
from primlib.cl.cores.elementwise.vector import vector_then_generic
from primlib.primitives.map import Map

IMPLEMENTATIONS = {Map: vector_then_generic("map", describe_formula)}
