"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


direct_cpu = Implementation("cl:conv:direct_cpu", _no)
