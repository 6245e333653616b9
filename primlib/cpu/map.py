"""A user's formula over any number of tensors."""

from primlib.cpu.arrays import by_formula
from primlib.primitives.map import Map

REFERENCES = {Map: by_formula}
