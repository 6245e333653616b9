"""The scratchpad: the memory in which a plan's launches hand values to each other."""

SCRATCHPAD = "scratchpad"  # the argument of `execute` that holds a plan's scratch
ALIGNMENT = 64  # bytes; of the scratchpad and of every tensor in it, and what a GPU's kernel assumes of the others


def align(nbytes: int) -> int:
    """The first multiple of ALIGNMENT that is not below `nbytes`."""
    return nbytes + -nbytes % ALIGNMENT
