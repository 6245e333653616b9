"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


lrn_forward_gpu = Implementation("cl:lrn:vector_gpu", _no)
lrn_backward_gpu = Implementation("cl:lrn:vector_gpu", _no)
