"""Elementwise functions and their gradients, each of which is its op's formula."""

from primlib.cpu.arrays import by_formula
from primlib.primitives.eltwise import EltwiseBackward, EltwiseForward

REFERENCES = {EltwiseForward: by_formula, EltwiseBackward: by_formula}
