"""The memory of this process, as Linux counts it."""

from __future__ import annotations

import re
from pathlib import Path


def resident_bytes() -> int:
    return _status_bytes("VmRSS")


def peak_resident_bytes() -> int:
    return _status_bytes("VmHWM")


def _status_bytes(field: str) -> int:
    [kilobytes] = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)
