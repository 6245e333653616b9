"""The instruction sets of this machine's processor.

A CPU device's name does not tell them: PoCL 3.1 gives one name to every processor that its LLVM does not know, and a
virtual machine can hide features. Kernels do use what the probes find, such as VNNI, so every cache's key needs them.
"""

from __future__ import annotations

import platform
from pathlib import Path

CPU_INFO = Path("/proc/cpuinfo")
_FIELDS = ("flags", "Features", "isa")  # Linux's name for the list on x86, Arm and RISC-V
# Most of x86's other flags describe the operating system, and differ between machines that run the same code.
_X86_SETS = ("sse", "ssse", "avx", "amx", "fma", "f16c", "bmi", "abm", "popcnt", "movbe", "gfni", "rdtscp")


def instruction_sets() -> tuple[str, ...]:
    """The sets that a kernel may use. Where the system does not list them, the processor's model stands for them."""
    if CPU_INFO.exists():
        with CPU_INFO.open() as lines:
            for line in lines:
                field, _, names = (part.strip() for part in line.partition(":"))
                if field in _FIELDS:
                    prefixes = _X86_SETS if field == "flags" else ""
                    return tuple(sorted(name for name in names.split() if name.startswith(prefixes)))
    return (platform.processor(),)
