"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


conv_mma = Implementation("cl:conv:mma_gpu", _no)
conv_tiled = Implementation("cl:conv:tiled_gpu", _no)
