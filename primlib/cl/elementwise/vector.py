"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


eltwise_vector = Implementation("cl:eltwise:vector", _no)
reorder_vector = Implementation("cl:reorder:vector", _no)
