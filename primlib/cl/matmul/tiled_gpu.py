"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


matmul_mma = Implementation("cl:matmul:mma_gpu", _no)
matmul_tiled = Implementation("cl:matmul:tiled_gpu", _no)
