"""Reorder. The logical values stay as they are, and the back end does the rest."""

from primlib.cpu.arrays import by_formula
from primlib.primitives.reorder import Reorder

REFERENCES = {Reorder: by_formula}
