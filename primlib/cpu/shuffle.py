"""Channel shuffle, in both directions."""

from __future__ import annotations

import numpy as np

from primlib.cpu.arrays import Arrays
from primlib.primitives.shuffle import Shuffle, ShuffleBackward, ShuffleForward


def shuffle(op: Shuffle, arrays: Arrays) -> Arrays:
    source, target = op.descs
    positions = np.arange(arrays[source].shape[op.axis])
    transposed = positions.reshape(op.matrix).T.ravel()
    return {target: arrays[source].take(transposed, op.axis)}


REFERENCES = {ShuffleForward: shuffle, ShuffleBackward: shuffle}
