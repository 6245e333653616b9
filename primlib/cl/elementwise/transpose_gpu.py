"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


transpose_gpu = Implementation("cl:reorder:transpose_gpu", _no)
