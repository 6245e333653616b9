"""A weighted sum of tensors, which is its op's formula."""

from primlib.cpu.arrays import by_formula
from primlib.primitives.sum import Sum

REFERENCES = {Sum: by_formula}
