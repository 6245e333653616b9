"""Matrix multiplication."""

from __future__ import annotations

from primlib.cpu.elementwise import Arrays
from primlib.primitives.matmul import Matmul


def forward(op: Matmul, arrays: Arrays) -> Arrays:
    return {"dst": arrays["src"] @ arrays["weights"] + arrays.get("bias", 0)}
