"""Binary arithmetic, which is its op's formula."""

from primlib.cpu.arrays import by_formula
from primlib.primitives.binary import Binary

REFERENCES = {Binary: by_formula}
