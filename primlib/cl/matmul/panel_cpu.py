"""Placeholder."""

from primlib.backend import Implementation
from primlib.planning import Declined


def _no(*args: object) -> list[object]:
    raise Declined("not written yet")


panel_cpu = Implementation("cl:matmul:panel_cpu", _no)
