"""Generate from the ONNX file that is the argument, and print four numbers of bytes. It needs Linux.

They are: the interpreter, with its imports and an engine that has run a kernel; the cache; the process at its end; and
the process at its peak.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

import primlib as pl
import primlib.interop.onnx.parsed  # with onnx and the operators
from tools.comparison.language.readers import CAPACITY, onnx_reader
from tools.comparison.memory import peak_resident_bytes, resident_bytes

CACHE = 30 * 2 * 3 * CAPACITY * 64 * 4  # layers, keys and values, heads, tokens, elements and bytes


def main(path: str) -> None:
    engine = pl.Engine("opencl-cpu")
    pl.functional.eltwise(np.ones(4, "f4"), "relu", engine=engine)
    interpreter = resident_bytes()
    read = onnx_reader(engine, Path(path))
    read(range(100, 116), 0)
    for filled in range(16, 24):
        read([filled], filled)
    print(interpreter, CACHE, resident_bytes(), peak_resident_bytes())


if __name__ == "__main__":
    main(sys.argv[1])
