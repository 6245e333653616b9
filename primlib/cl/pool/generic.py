"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


pool_forward_ref = Implementation("cl:pool:ref", _no)
pool_backward_ref = Implementation("cl:pool:ref", _no)
