"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


lrn_forward_ref = Implementation("cl:lrn:ref", _no)
lrn_backward_ref = Implementation("cl:lrn:ref", _no)
