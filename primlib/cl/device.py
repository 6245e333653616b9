"""What planners know about a device. It is plain data, so that a device can be planned for without being present."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from primlib.planning.require import require

BANKS = 32  # of a GPU's local memory, 4 bytes wide
VENDORS = ("nvidia", "amd", "intel", "arm", "apple", "unknown")


@dataclass(frozen=True)
class Device:
    name: str
    vendor: str  # the class of GPU, one of VENDORS
    is_cpu: bool
    family: str  # the kernels that it runs, "cpu" or "gpu"; PRIMLIB_KERNELS overrides the device's own
    compute_units: int
    max_group: int  # work-items
    local_memory: int  # bytes
    max_allocation: int  # bytes
    cache: int  # bytes in the last level
    lanes: int = 1  # floats in a CPU's vector register
    vector_registers: int = 0  # of a CPU
    compute_capability: int = 0  # NVIDIA's, as 90 for 9.0
    driver: str = ""
    has_f64: bool = True
    # The function that answers `why_unsupported`.
    fault: Callable[[str], str] = field(default=lambda feature: "", compare=False, repr=False)
    max_parameters: int = 1024  # bytes of one kernel's arguments
    architecture: str = ""  # AMD's, as "gfx90a"
    extensions: tuple[str, ...] = ()  # of OpenCL, as "cl_intel_subgroup_matrix_multiply_accumulate"
    sub_group_sizes: tuple[int, ...] = ()  # the width of a GPU's warp or wave, or Intel's widths to choose from
    has_fma: bool = True  # in f32; without it, a driver computes `fma` in software
    has_exact_division: bool = False  # whether `/` and `sqrt` in f32 can be made to round correctly
    has_subnormals: bool = True  # in f32
    local_is_global: bool = False  # whether local memory is ordinary memory, so that staging data there gains nothing

    @property
    def values_that_fit(self) -> int:
        """How many floats a GPU's work-item can hold without spilling. Addresses and temporaries take the rest.

        NVIDIA and AMD give a work-item up to 255 and 256 registers, and Intel 128.
        """
        return 160 if self.vendor in ("nvidia", "amd") else 80

    @property
    def has_separate_adders(self) -> bool:
        """Whether a CPU has a vector adder beside each of its multiply-add units for 16 floats, as AMD's have."""
        return self.lanes == 16 and "AMD" in self.name

    @property
    def build_options(self) -> str:
        """What every kernel is built with here, besides its own options."""
        options = []
        if self.has_exact_division and not self.is_cpu:  # a GPU's own division would round some quotients wrongly
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if not self.has_fma and not self.is_cpu:
            options.append("-Dfma=mad")
        if self.is_cpu and self.driver.startswith("Intel"):  # its compiler hides the target, which templates ask for
            options.append("-D__x86_64__")
        return " ".join(options)

    def why_unsupported(self, feature: str) -> str:
        """Why a feature that the driver does not advertise fails here, or "" if it works.

        The features are "mma:TYPE", "unit:TYPE", "dot:TYPES", "local:BYTES" and "shuffle".
        The first question about one runs its probe.
        """
        return self.fault(feature)

    def require_family(self, family: str) -> None:
        """Decline unless the device runs the kernels of this family."""
        require(self.family == family, f"the device runs the {self.family} kernel family; needs {family}")

    def has_local_memory(self, nbytes: int) -> bool:
        """Whether a work-group can have this much local memory.

        NVIDIA's driver reports 48 KB, but from Volta on it runs kernels that declare as much as the hardware has.
        """
        if nbytes <= self.local_memory:
            return True
        return self.compute_capability >= 70 and not self.why_unsupported(f"local:{nbytes}")
