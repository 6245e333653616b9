"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


forward_depthwise = Implementation("cl:conv:depthwise_gpu", _no)
backward_data_depthwise = Implementation("cl:conv:depthwise_gpu", _no)
backward_weights_depthwise = Implementation("cl:conv:depthwise_gpu", _no)
