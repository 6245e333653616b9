"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


pool_forward_gpu = Implementation("cl:pool:vector_gpu", _no)
pool_backward_gpu = Implementation("cl:pool:vector_gpu", _no)
